import { isPlainObject } from '../../core/arguments.js';
import { quoted } from '../../core/errors.js';
import libraries from '../../core/libraries.cjs';
import { BY_NAME, type Draft, draftNamed, metaSchemaName, type Schema } from './drafts.js';

/** A schema with an address of its own, and all inside it that has none. */
export interface Resource {
  readonly uri: string;
  readonly draft: Draft;
  readonly root: unknown;
  readonly anchors: Map<string, Schema>;
  /** That of `$recursiveAnchor` has the empty name. */
  readonly dynamicAnchors: Map<string, Schema>;
}

export type ResolveUri = (base: string, reference: string) => string;

const DATA = new Set(['const', 'enum', 'default', 'examples', 'example']);

function split(reference: string): [address: string, fragment: string] {
  const [address = '', ...fragment] = reference.split('#');
  return [address, fragment.join('#').replace(/(%[\da-f]{2})+/gi, decodeURIComponent)];
}

function follow(root: unknown, pointer: string): unknown {
  let found = root;
  for (const step of pointer.split('/').slice(1)) {
    const name = step.replaceAll('~1', '/').replaceAll('~0', '~');
    found = Object.hasOwn(Object(found) as object, name) ? (found as Schema)[name] : undefined;
  }
  return found;
}

/** What the references in one document lead to. Beyond it they reach only the drafts' own meta-schemas. */
export class References {
  private readonly byUri = new Map<string, Resource>();
  private readonly bySchema = new Map<unknown, Resource>();

  constructor(
    root: unknown,
    draft: Draft,
    private readonly resolveUri: ResolveUri,
  ) {
    this.index(root, this.addResource('', draft, root));
  }

  resourceOf(schema: Schema): Resource {
    return this.bySchema.get(schema) as Resource;
  }

  /** `dynamicName` is set if the target is a dynamic anchor, which an outer one of that name may replace. */
  find(reference: unknown, from: Resource): { target: unknown; dynamicName: string | undefined } {
    if (typeof reference !== 'string') throw new Error(`a reference must be text, not ${quoted(reference)}`);
    const [address, fragment] = split(reference);
    const resource = address === '' ? from : this.resourceAt(this.resolveUri(from.uri, address));
    if (!resource) throw new Error(`${quoted(reference)} is outside it, and nothing is fetched`);
    const isPointer = fragment === '' || fragment.startsWith('/');
    const target = isPointer
      ? (follow(resource.root, fragment) ?? (fragment === '/' ? resource.root : undefined))
      : resource.anchors.get(fragment);
    if (target === undefined) throw new Error(`${quoted(reference)} leads nowhere`);
    if (!this.bySchema.has(target)) this.index(target, resource);
    return { target, dynamicName: resource.dynamicAnchors.has(fragment) ? fragment : undefined };
  }

  private resourceAt(uri: string): Resource | undefined {
    const name = this.byUri.has(uri) ? undefined : metaSchemaName(uri);
    const root = name && structuredClone(libraries.metaSchema(name));
    if (root) this.index(root, this.addResource(uri, draftNamed(uri) as Draft, root));
    return this.byUri.get(uri);
  }

  private addResource(uri: string, draft: Draft, root: unknown): Resource {
    const resource = { uri, draft, root, anchors: new Map(), dynamicAnchors: new Map() };
    if (!this.byUri.has(uri)) this.byUri.set(uri, resource);
    return resource;
  }

  /** Goes into unknown keywords too, since schemas are kept under such names as `components`. */
  private index(schema: unknown, outer: Resource): void {
    if (Array.isArray(schema)) for (const item of schema) this.index(item, outer);
    if (!isPlainObject(schema)) return;
    const id = outer.draft === 4 ? (schema.id ?? schema.$id) : schema.$id;
    const isHidden = outer.draft <= 7 && schema.$ref !== undefined && schema !== outer.root;
    const [address, fragment] = split(typeof id === 'string' && !isHidden ? id : '');
    const uri = address === '' ? outer.uri : this.resolveUri(outer.uri, address);
    const resource =
      uri === outer.uri ? outer : this.addResource(uri, draftNamed(schema.$schema) ?? outer.draft, schema);
    this.bySchema.set(schema, resource);

    for (const name of [fragment, schema.$anchor, schema.$dynamicAnchor])
      if (typeof name === 'string' && name !== '') resource.anchors.set(name, schema);
    if (typeof schema.$dynamicAnchor === 'string') resource.dynamicAnchors.set(schema.$dynamicAnchor, schema);
    if (schema.$recursiveAnchor === true && schema === resource.root) resource.dynamicAnchors.set('', schema);

    for (const [keyword, value] of Object.entries(schema)) {
      const isByName = BY_NAME.has(keyword) || keyword === '$defs' || keyword === 'definitions';
      if (!DATA.has(keyword))
        this.index(isByName && isPlainObject(value) ? Object.values(value) : value, resource);
    }
  }
}
