import type { Connection } from './connection.js';
import type { Sql } from './sql.js';

export interface Parameter {
  name: string;
  /** As SQL declares it. */
  type: string;
  /** OUT: it takes no argument. */
  isOutput: boolean;
  /** INOUT: it takes its argument through a variable. */
  isBothWays?: boolean;
  /** Its argument may be left out. */
  hasDefault?: boolean;
  /** Its argument is an array of all the remaining values. */
  isVariadic?: boolean;
  /** What an argument has to be made into, on an engine that converts nothing by itself. */
  form?: 'text' | 'number' | 'bytes' | 'json' | 'structure' | 'other';
}

/** What an activation runs: a stored procedure, or on an engine without them a statement. */
export interface CallTarget {
  procedure?: string | undefined;
  /** What `procedure` was found to be, on an engine that has schemas and can call functions. `name` is quoted. */
  routine?: { name: string; isFunction: boolean } | undefined;
  parameters?: Parameter[] | undefined;
  runAs?: string | undefined;
  /** The routine that calls the procedure as that user. */
  wrapper?: string | undefined;
  statement?: string | undefined;
}

/** A message, as a call. What comes from it is only ever bound as a value. */
export interface Call {
  readonly body: Buffer;
  /** What a target can ask for by name, whatever the body is. */
  readonly facts: Record<string, unknown>;
  /** True if it was sent as a call, so that its body is the arguments, and each must be taken. */
  readonly isExplicit: boolean;
  /** True for the end of a conversation, which has no arguments. */
  readonly isNotice: boolean;
}

/** A target that is ready, beside the one that it is to replace. */
export interface PreparedTarget {
  readonly target: CallTarget;
  /** Removes what only the earlier target needed. */
  dropEarlier(): Promise<void>;
  /** Removes what only this one needs. */
  undo(): Promise<void>;
}

export type Query = (statement: Sql) => Promise<readonly Record<string, unknown>[]>;

/** How the broker runs an application's SQL. */
export interface Procedures {
  /** Checks the target. What `given` leaves out stays as it was. */
  prepare(activation: string, given: CallTarget, earlier: CallTarget | undefined): Promise<PreparedTarget>;
  drop(activation: string, target: CallTarget): Promise<void>;
  /** Installs whichever routines are missing, and replaces none: a trigger may be calling them. */
  install(activations: ReadonlyMap<string, CallTarget>): Promise<void>;
  /** Makes the call in a handler's transaction. With row locks, `lockSlot` comes first, and gives the newest target. */
  call(
    connection: Connection,
    activation: { readonly name: string; readonly target: CallTarget },
    call: Call,
    lockSlot: (query: Query) => Promise<CallTarget | undefined>,
  ): Promise<void>;
}
