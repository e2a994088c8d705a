// Every file of the dashboard is listed here.

/** In the package's folder `dashboard/`. */
export const OWN = [
  'index.html',
  'style.css',
  'action-dialog.js',
  'actions.js',
  'api.js',
  'app.js',
  'chart.js',
  'commands.js',
  'format.js',
  'html.js',
  'operator.js',
  'polling.js',
  'router.js',
  'widgets.js',
  'views/archives.js',
  'views/counts.js',
  'views/holder.js',
  'views/holders.js',
  'views/message.js',
  'views/messages.js',
  'views/overview.js',
  'views/stores.js',
  'views/suspended.js',
  'views/trace.js',
];

/** By the name under which each is served: a module, and the file in the folder of that module. */
export const LIBRARIES = new Map<string, [module: string, file: string]>([
  ['lib/preact.js', ['preact', 'preact.mjs']],
  ['lib/hooks.js', ['preact/hooks', 'hooks.mjs']],
  ['lib/htm.js', ['htm', 'htm.module.js']],
  ['lib/uplot.js', ['uplot', 'uPlot.iife.min.js']],
  ['lib/uplot.css', ['uplot', 'uPlot.min.css']],
]);
