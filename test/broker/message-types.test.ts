import { expect, test } from 'vitest';
import { freshStore, sqlite } from '../support/engines.js';

/** A store whose topic "t" has this type. `problemOf` publishes, and gives the refusal, if any. */
async function withType(type) {
  const { store, db } = await freshStore(sqlite);
  await store.subscribe('s', { topic: 't' });
  const declare = (next) => store.broker.messageType('T', next);
  await declare(type);
  await store.topic('t', { messageType: 'T' });
  const problemOf = (body) =>
    store.publish('t', { body }).then(
      () => undefined,
      (error) => `${error.code}: ${error.message}`,
    );
  return { store, db, declare, problemOf };
}

/** Each case is a schema, the values that it accepts, and those that it refuses. */
async function expectVerdicts(cases) {
  const { declare, problemOf } = await withType({});
  for (const [schema, valid, invalid] of cases) {
    await declare({ schema });
    const about = (value) => `${JSON.stringify(value)} under ${JSON.stringify(schema)}`;
    for (const value of valid) expect(await problemOf(JSON.stringify(value)), about(value)).toBeUndefined();
    for (const value of invalid)
      expect(await problemOf(JSON.stringify(value)), about(value)).toMatch(
        /^INVALID_MESSAGE.*(must|is false)/,
      );
  }
}

const DRAFT_4 = 'http://json-schema.org/draft-04/schema#';
const DRAFT_7 = 'http://json-schema.org/draft-07/schema#';

test('multipleOf counts in decimals', async () => {
  const prices = Array.from({ length: 2_000 }, (_, cents) => (cents + 1) / 100);
  await expectVerdicts([
    [{ items: { multipleOf: 0.01 } }, [prices, [0, -19.99, 1e21]], [[19.995], [1e-9], [123456789012.345]]],
    [{ multipleOf: 1.5e-8 }, [4.5e-8, 3], [1e-8]],
    [{ multipleOf: 3 }, [9, 3e30], [10, 1e30, 4.5]],
  ]);
});

test('a draft is known by any spelling of its name', async () => {
  const names = ['draft-04', 'draft-06', 'draft-07', 'draft/2019-09', 'draft/2020-12'];
  const spellings = names.flatMap((name) => [
    `http://json-schema.org/${name}/schema`,
    `https://json-schema.org/${name}/schema#`,
  ]);
  spellings.push('http://json-schema.org/schema#', 'https://spec.openapis.org/oas/3.1/dialect/base');
  await expectVerdicts(spellings.map(($schema) => [{ $schema, required: ['n'] }, [{ n: 1 }], [{}]]));
});

test('schemas of older drafts and of OpenAPI mean what they meant there', async () => {
  const definitions = { 'Map<a b>': { type: 'integer' } };
  const $ref = '#/definitions/Map<a b>';
  await expectVerdicts([
    [{ $schema: DRAFT_4, id: 'order', minimum: 0, exclusiveMinimum: true }, [1], [0]],
    [{ maximum: 5, exclusiveMaximum: false }, [5], [6]],
    [{ items: [{ type: 'string' }], additionalItems: false }, [['a']], [[1], ['a', 'b']]],
    [{ dependencies: { a: ['b'], c: { required: ['d'] } } }, [{ a: 1, b: 1 }], [{ a: 1 }, { c: 1 }]],
    [{ $schema: DRAFT_7, $ref, definitions, maximum: 1 }, [2], ['2']],
    [{ $ref, definitions, maximum: 1 }, [1], [2]],
    [{ $schema: DRAFT_7, unevaluatedProperties: false, prefixItems: [false] }, [{ a: 1 }, [1]], []],
    [{ type: 'string', nullable: true }, ['a', null], [1]],
    [{ allOf: [{ $ref }], nullable: true, definitions }, [1, null], ['a']],
    [{ $ref: '#/components/schemas/N', components: { schemas: { N: { type: 'null' } } } }, [null], [1]],
    [{ $ref: DRAFT_4 }, [{ minLength: 1 }], [{ minLength: -1 }]],
    [{ $ref: 'https://json-schema.org/draft/2020-12/schema' }, [{}], [{ $defs: { a: { type: 1 } } }]],
  ]);
});

test('references, and what counts as evaluated, follow the standard', async () => {
  const list = { $id: 'list', items: { $dynamicRef: '#item' }, $defs: { any: { $dynamicAnchor: 'item' } } };
  const listOf = (type) => ({ $id: type, $ref: 'list', $defs: { item: { $dynamicAnchor: 'item', type } } });
  await expectVerdicts([
    [
      { properties: { s: listOf('string'), n: listOf('number') }, $defs: { list } },
      [{ s: ['a'], n: [1] }],
      [{ s: [1] }, { n: ['a'] }],
    ],
    [{ contains: { type: 'string' }, unevaluatedItems: { type: 'null' } }, [['a', null]], [['a', 1]]],
    [{ anyOf: [{ items: { type: 'string' } }, true], unevaluatedItems: false }, [['a', 'b']], [['a', 1]]],
    [{ if: { properties: { a: { const: 1 } } }, unevaluatedProperties: false }, [{ a: 1 }], [{ a: 2 }]],
    [{ type: 'array', unevaluatedItems: { $ref: '#' } }, [[[], [[]]]], [[[1]]]],
    [{ required: ['constructor'] }, [{ constructor: 1 }], [{}]],
    [JSON.parse('{"properties": {"__proto__": false}}'), [{}], [JSON.parse('{"__proto__": 1}')]],
    [{ enum: [] }, [], [null]],
  ]);
});

test('patterns written for other engines mean what they meant there', async () => {
  await expectVerdicts(
    [
      [String.raw`^\d{3}\-\_\@\ x$`, '123-_@ x', '123-_@x'],
      [String.raw`^[\w-.]+$`, 'a-b.c', 'a,b'],
      [String.raw`^[\p{L}\_]+\-.$`, 'é_-😀', 'p{L}-a'],
      [String.raw`^{\w+}]$`, '{a}]', 'a'],
      [String.raw`(?i)\A(?P<word>ab)\z`, 'AB', 'AabZ'],
      [String.raw`^\\A(?!x)\-`, '\\A-', '-'],
    ].map(([pattern, valid, invalid]) => [{ pattern }, [valid], [invalid]]),
  );
});

test('a schema that cannot be followed is refused with the cause', async () => {
  const { declare } = await withType({});
  for (const [schema, cause] of [
    [{ $schema: 'http://json-schema.org/draft-03/schema#' }, /names no draft/],
    [{ $ref: 'package.json' }, /nothing is fetched/],
    [{ items: { $ref: '#/$defs/typo' } }, /"#\/\$defs\/typo" leads nowhere/],
    [{ $ref: '#/$defs/a', $defs: { a: { minLength: -1 } } }, /#\/\$defs\/a\/minLength must be >= 0/],
    [{ pattern: String.raw`\h+` }, /pattern .* cannot be read/],
    [{ unevaluatedItems: { pattern: '[[:alpha:]]' } }, /pattern .* cannot be read/],
    [{ $ref: '#' }, /refers to itself/],
    [{ $ref: '#/$defs/a', $defs: { a: { anyOf: [{ $ref: '#' }] } } }, /refers to itself/],
    [5, /must be object/],
  ])
    await expect(declare({ schema })).rejects.toThrow(cause);
});

test('XML is read in the encoding that it declares, and keeps its bytes', async () => {
  const { store, problemOf } = await withType({ validation: 'xml' });
  const xml = (encoding, name = 'café') => `<?xml version='1.0' encoding="${encoding}"?><${name}/>`;
  const valid = [
    Buffer.from(xml('ISO-8859-1'), 'latin1'),
    Buffer.from(xml('Shift_JIS', '\x93\xfa'), 'latin1'),
    Buffer.from(`\ufeff${xml('UTF-16')}`, 'utf16le'),
    Buffer.from(`\ufeff${xml('utf-16')}`, 'utf16le').swap16(),
    Buffer.from(xml('UTF-16BE'), 'utf16le').swap16(),
    Buffer.from('\ufeff<café/>', 'utf16le'),
    Buffer.from('<html><meta charset="utf-16"/>é</html>'),
  ];
  for (const body of valid) expect(await problemOf(body)).toBeUndefined();
  const deliveries = await store.receive('s', { max: 10 });
  expect(await Promise.all(deliveries.map((delivery) => delivery.bytes()))).toEqual(valid);

  for (const [body, cause] of [
    [xml('UTF-16'), /not UTF-16 text, as it declares/],
    [xml('US-ASCII'), /not US-ASCII text/],
    [`\ufeff${xml('ISO-8859-1')}`, /not ISO-8859-1 text/],
    [Buffer.from(xml('UTF-8'), 'latin1'), /not UTF-8 text/],
    [Buffer.from(`\ufeff${xml('UTF-8')}`, 'utf16le'), /not UTF-8 text/],
    [xml('Klingon'), /encoding "Klingon" is not known/],
    ['<a>\0</a>', /disallowed character/],
  ])
    expect(await problemOf(body)).toMatch(cause);
});

test('a body that is not JSON is refused with the position, and is not quoted', async () => {
  const { problemOf } = await withType({ validation: 'json' });
  for (const [body, where] of [
    ['{\n "card": secret}', '11 (line 2, column 10)'],
    ['{"secret": 1,}', '13 (line 1, column 14)'],
    ['[1] // secret', '4 (line 1, column 5)'],
    ['["secret"', '9 (line 1, column 10)'],
    ['', '0 (line 1, column 1)'],
  ]) {
    expect(await problemOf(body)).toBe(
      `INVALID_MESSAGE: The body is no valid "T" (json): it is not JSON at position ${where}.`,
    );
  }
});

test('a body takes time in proportion to its size, or is refused at a limit', async () => {
  const { declare, problemOf } = await withType({ schema: { uniqueItems: true } });
  // To compare each with each would take far longer than the test may.
  const items = Array.from({ length: 100_000 }, (_, n) => ({ n, m: [n] }));
  expect(await problemOf(JSON.stringify([...items, 1, '1', [1], null]))).toBeUndefined();
  expect(await problemOf('[{"a": 1, "b": [2]}, {"b": [2.0], "a": 1}]')).toMatch(/duplicate items/);

  const nested = (open, close, levels) => open.repeat(levels) + close.repeat(levels);
  await declare({ schema: { items: { $ref: '#' } } });
  expect(await problemOf(nested('[', ']', 256))).toBeUndefined();
  expect(await problemOf(JSON.stringify(['"['.repeat(600)]))).toBeUndefined();
  expect(await problemOf(nested('[', ']', 257))).toMatch(/nests deeper than 256 levels/);
  await declare({ schema: { allOf: [{ items: { $ref: '#' } }, { items: { $ref: '#' } }] } });
  expect(await problemOf(nested('[', ']', 100))).toMatch(/took more than 500 ms/);

  await declare({ validation: 'xml' });
  expect(await problemOf(`<r>${'<b/>'.repeat(300)}${nested('<a>', '</a>', 255)}</r>`)).toBeUndefined();
  expect(await problemOf(nested('<a>', '</a>', 20_000))).toMatch(/nests deeper than 256 levels/);
});
