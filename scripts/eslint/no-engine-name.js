const ENGINE = /mysql|mariadb|galera|sqlite|postgres/i;
/** A string that is a name, a path or the start of an address, as opposed to a sentence for a reader. */
const isToken = (text) => !/\s/.test(text);

/** Keeps code from knowing which engine it runs on. Comments and help texts may still name one. */
export default {
  meta: {
    type: 'problem',
    schema: [],
    messages: {
      named: 'Only src/engines/ may name an engine. Ask the interface in src/db/ for what differs.',
    },
  },

  create(context) {
    const check = (node, text) => ENGINE.test(text) && context.report({ node, messageId: 'named' });
    return {
      Identifier: (node) => check(node, node.name),
      Literal: (node) => typeof node.value === 'string' && isToken(node.value) && check(node, node.value),
    };
  },
};
