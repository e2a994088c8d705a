const shellWord = (text) => (/^[\w./:@-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);

/** The words after `spoolgc`, quoted for a shell. An option that is true is a flag, and one without a value is left out. */
export function words(positionals, options = {}) {
  const given = Object.entries(options).filter(([, value]) => value);
  const option = ([name, value]) =>
    value === true ? `--${name}` : `--${name}${value.startsWith('-') ? '=' : ' '}${shellWord(value)}`;
  return [...positionals.filter(Boolean).map(shellWord), ...given.map(option)].join(' ');
}

/** Without its `--store`, a pasted command would act on another store. */
export const commandLine = (rest, store) => `spoolgc ${rest} ${words([], { store })}`;
