/** mysql2's options for a mysql:// address. Kept apart from the product's parser, which is under test. */
export function connectionOptions(address: string) {
  const url = new URL(address);
  if (!['mysql:', 'mariadb:'].includes(url.protocol)) throw new Error('not a mysql:// address');
  return {
    host: url.hostname.replace(/^\[|\]$/g, ''),
    port: Number(url.port || 3306),
    user: decodeURIComponent(url.username),
    password: decodeURIComponent(url.password),
    database: decodeURIComponent(url.pathname.slice(1)) || undefined,
  };
}

/** The same address with some parts replaced, such as `{ pathname: '/other' }` or `{ password: 'wrong' }`. */
export function changeAddress(address: string, parts: Partial<URL>): string {
  return Object.assign(new URL(address), parts).href;
}

/** The arguments with which `mariadb` and `mariadb-dump` reach a private server. */
export function clientArgs(address: string): string[] {
  const { port, pathname } = new URL(address);
  return ['--no-defaults', '-h127.0.0.1', `-P${port}`, '-uroot', pathname.slice(1)];
}
