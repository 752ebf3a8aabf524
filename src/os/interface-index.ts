import { lazy, native } from './native.js';

const nameToIndex = lazy(() => native().libc.func('uint32_t if_nametoindex(const char *)'));

/** Zero if there is no such interface. */
export function interfaceIndex(name: string): number {
  return nameToIndex()(name) as number;
}
