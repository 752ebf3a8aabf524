import { readFileSync } from 'node:fs';
import { native } from './native.js';

/** Loads a shared library, such as `libibverbs.so.1`, and returns its path; undefined if it does not load. */
export function findLibrary(name: string): string | undefined {
  try {
    native().koffi.load(name);
  } catch {
    return undefined;
  }
  const paths = readFileSync('/proc/self/maps', 'utf8').match(/\/.*/g) ?? [];
  return paths.find((path) => path.includes(`/${name}`));
}
