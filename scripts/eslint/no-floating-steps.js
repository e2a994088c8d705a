/** An operation is a generator, so calling one without `yield*` compiles and silently does nothing. */
export default {
  meta: {
    type: 'problem',
    schema: [],
    messages: {
      floating: 'This generator never runs. Call it with `yield*`.',
      yielded: 'A plain `yield` does not run this generator. Use `yield*`.',
    },
  },

  create(context) {
    const services = context.sourceCode.parserServices;
    const isGenerator = (type) =>
      type.isUnionOrIntersection() ? type.types.some(isGenerator) : type.getSymbol()?.name === 'Generator';

    function check(node, messageId) {
      if (isGenerator(services.getTypeAtLocation(node))) context.report({ node, messageId });
    }

    return {
      ExpressionStatement({ expression }) {
        // An assignment keeps the generator for later.
        if (expression.type !== 'AssignmentExpression') check(expression, 'floating');
      },
      YieldExpression({ delegate, argument }) {
        if (!delegate && argument) check(argument, 'yielded');
      },
    };
  },
};
