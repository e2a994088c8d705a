/** The database's own error, at whatever depth of causes. */
export function driverErrorIn(error: unknown): { errno?: number; sqlState?: string } {
  const { errno, sqlState, code, cause } = Object(error) as {
    errno?: number;
    sqlState?: string;
    code?: unknown;
    cause?: unknown;
  };
  if (sqlState !== undefined) return { errno, sqlState };
  if (typeof code === 'string' && code.startsWith('SQLITE_')) return { sqlState: code };
  if ('severity' in Object(error)) return { sqlState: String(code) };
  return cause === undefined ? {} : driverErrorIn(cause);
}
