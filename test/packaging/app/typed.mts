import type { Store } from 'spoolgc';
import { drain } from 'spoolgc/testing';
import { open } from './typed.cjs';

const store: Store = await open();
await drain(store, 'billing', () => undefined);
// @ts-expect-error A topic is needed.
await store.publish();
