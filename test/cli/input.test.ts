// Every file that the program reads, in the forms that editors and shells save.
// Each form gives the result of the clean file, or a refusal that names the cause.
import { describe, expect, test } from 'vitest';
import { readSecretFile } from '../../src/core/secret-file.js';
import { bodiesFor, expectRefusal, fileWith, storeWithCli, succeeded } from './support.js';

const withCrlf = (text: string) => text.replaceAll('\n', '\r\n');

/** Forms of a text that ends in a newline. */
const inUtf8 = (text: string) => [
  text,
  withCrlf(text),
  text.replaceAll('\n', '\r'),
  `\ufeff${withCrlf(text)}`,
  `\n${text.replaceAll('\n', '\r\n\r\n \t\n')}`,
  text.slice(0, -1),
];

/** As Windows PowerShell writes a text: with >, with >> after UTF-8, and with Set-Content. */
const notInUtf8 = (text: string) => [
  Buffer.from(`\ufeff${withCrlf(text)}`, 'utf16le'),
  Buffer.concat([Buffer.from('\r\n'), Buffer.from(text.replaceAll('é', 'e'), 'utf16le')]),
  Buffer.from(withCrlf(text), 'latin1'),
];

const NOT_UTF8 = /is not UTF-8 text\. Save it as UTF-8, not as UTF-16/;

describe('publish --lines', () => {
  const lines = ['café', '  indented ', 'Привет', 'مرحبا 👋'];
  const text = `${lines.join('\n')}\n`;

  test('gives the same messages from every form, and from marked files joined in a pipe', async () => {
    const { store, cli } = await storeWithCli();
    const files = inUtf8(text).map((form) => fileWith(form));
    const input = `\ufeff${withCrlf(text)}`.repeat(2);
    succeeded(await cli(['publish', 't', '--lines', ...files, '-'], { input }));
    expect(await bodiesFor(store, 'a')).toEqual(
      Array(files.length + 2)
        .fill(lines)
        .flat(),
    );
  });

  test('keeps characters that straddle the pieces in which a file is read', async () => {
    const { store, cli } = await storeWithCli();
    const line = '語'.repeat(200_000);
    succeeded(await cli(['publish', 't', '--lines', fileWith(line)]));
    expect(await bodiesFor(store, 'a')).toEqual([line]);
  });

  test('refuses other encodings before publishing any file', async () => {
    const { db, cli } = await storeWithCli();
    const forms = notInUtf8('café\n');
    const results = await Promise.all([
      ...forms.map((form) => cli(['publish', 't', '--lines', fileWith(text), fileWith(form)])),
      cli(['publish', 't', '--lines'], { input: forms[0] }),
    ]);
    for (const result of results) expectRefusal(result, 1, NOT_UTF8);
    expect(await db.count('spool')).toBe(0);
  });
});

test('a file that is published whole keeps its bytes', async () => {
  const { store, cli } = await storeWithCli();
  const forms = [...inUtf8('café\n'), ...notInUtf8('café\n')].map((form) => Buffer.from(form));
  succeeded(await cli(['publish', 't', ...forms.map((form) => fileWith(form))]));
  const deliveries = await store.receive('a', { max: 100 });
  expect(await Promise.all(deliveries.map((delivery) => delivery.bytes()))).toEqual(forms);
});

test('a JSON Schema is the same from every form, or is refused with the cause', async () => {
  const { store, cli } = await storeWithCli();
  const declare = (form, index) => cli(['broker', 'type', `T${index}`, '--schema', fileWith(form)]);
  const forms = inUtf8('{\n"const": "日本"\n}\n');
  (await Promise.all(forms.map(declare))).forEach(succeeded);
  for (const result of await Promise.all(notInUtf8('{"const": "café"}\n').map(declare)))
    expectRefusal(result, 1, NOT_UTF8);
  expect((await store.broker.status()).declarations).toMatchObject(
    forms.map(() => ({ definition: { schema: { const: '日本' } } })),
  );
});

describe('a password or token file', () => {
  const read = (form) => readSecretFile(fileWith(form), 'password');

  test("is the same from every form, and with the space that cmd.exe's echo leaves", () => {
    for (const form of [...inUtf8('пароль é\n'), 'пароль é \r\n']) expect(read(form)).toBe('пароль é');
  });

  test('is refused with the cause', () => {
    for (const form of notInUtf8('café\n')) expect(() => read(form)).toThrow('is not UTF-8 text');
    expect(() => read('\ufeff\r\n')).toThrow('is empty');
    expect(() => read('user\r\nsecret\r\n')).toThrow('has more than one line');
  });
});
