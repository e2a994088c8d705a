// Everything on the page is built here, as nodes and text: no markup is ever made from data.

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

export const quiet = (text) => element('p', 'quiet', text);

/** `columns` are [heading, class]. */
export function table(columns, rows) {
  const row = (tag, cells) =>
    element(
      'tr',
      '',
      ...cells.map((content, index) => {
        const cell = element(tag, columns[index][1], content);
        // A cell may be cut short.
        if (typeof content === 'string' && content.length > 30) cell.title = content;
        return cell;
      }),
    );
  const head = element(
    'thead',
    '',
    row(
      'th',
      columns.map(([heading]) => heading),
    ),
  );
  return element('table', '', head, element('tbody', '', ...rows.map((cells) => row('td', cells))));
}
