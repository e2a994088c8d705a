import path from 'node:path';

/** Keeps imports pointing down a list of layers, each a folder (ending in a slash) or a single file. */
export default {
  meta: {
    type: 'problem',
    schema: [
      {
        type: 'object',
        properties: {
          root: { type: 'string' },
          layers: { type: 'array', items: { type: 'string' } },
          // Files whose types, but not their code, a lower layer may import.
          typesOf: { type: 'array', items: { type: 'string' } },
        },
        required: ['root', 'layers'],
      },
    ],
    messages: {
      upward: '{{from}} may not import from {{to}}, which is above it in the layout.',
      unplaced: '{{file}} is in no layer. Move it into one, or add its layer to eslint.config.js.',
    },
  },

  create(context) {
    const [{ root, layers, typesOf = [] }] = context.options;
    const fromRoot = (file) => path.relative(root, file).replaceAll(path.sep, '/');
    const depthOf = (file) =>
      layers.findIndex((layer) => (layer.endsWith('/') ? file.startsWith(layer) : file === layer));

    const importer = fromRoot(context.filename);
    const ownDepth = depthOf(importer);
    if (ownDepth === -1) {
      const loc = { line: 1, column: 0 };
      return { Program: () => context.report({ loc, messageId: 'unplaced', data: { file: importer } }) };
    }

    function check({ source: node, importKind }) {
      if (typeof node?.value !== 'string' || !node.value.startsWith('.')) return;
      const file = fromRoot(path.resolve(path.dirname(context.filename), node.value)).replace(/\.js$/, '.ts');
      if (importKind === 'type' && typesOf.includes(file)) return;
      const depth = depthOf(file);
      if (depth === -1) {
        context.report({ node, messageId: 'unplaced', data: { file } });
      } else if (depth < ownDepth) {
        context.report({ node, messageId: 'upward', data: { from: layers[ownDepth], to: layers[depth] } });
      }
    }

    return {
      ImportDeclaration: check,
      ImportExpression: check,
      ExportAllDeclaration: check,
      ExportNamedDeclaration: check,
      TSImportType: check,
    };
  },
};
