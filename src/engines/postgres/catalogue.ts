import { raw, sql } from '../../db/sql.js';
import { OWN_SCHEMA } from './dialect.js';

/** Of a row `c` of pg_class: that it is one of the store's tables or indexes. Its name then needs no quotes. */
export const IS_OWN = sql`c.relnamespace = ${OWN_SCHEMA} AND c.relname ~ '^spoolgc_[a-z0-9_]+$'`;

export const IS_OWN_TABLE = sql`${IS_OWN} AND c.relkind = 'r'`;

/** The name that REINDEX CONCURRENTLY gives to the index that it builds, and to the one that it replaces. */
export const HAS_REINDEX_NAME = raw("c.relname ~ '_cc(new|old)[0-9]*$'");
