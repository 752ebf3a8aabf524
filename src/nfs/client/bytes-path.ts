// Paths as bytes: a name on either side need not be UTF-8.
import { invalidArgument } from '../../errors.js';

const SLASH = Buffer.from('/');
const DOT = 0x2e;

export function toBytes(path: string | Buffer): Buffer {
  if (typeof path !== 'string' && !Buffer.isBuffer(path)) {
    throw invalidArgument('path', `A path is ${path === null ? 'null' : typeof path}.`, 'Give a string or a Buffer.');
  }
  const bytes = Buffer.from(path);
  if (bytes.includes(0)) throw invalidArgument('path', 'A path has a NUL byte, which no name can hold.', 'Remove it.');
  return bytes;
}

/** The names between the slashes, `.` and `..` included. */
export function splitPath(path: Buffer): Buffer[] {
  const names = path.toString('latin1').split('/');
  return names.filter((name) => name !== '').map((name) => Buffer.from(name, 'latin1'));
}

export function joinPath(folder: Buffer, ...names: Buffer[]): Buffer {
  return names.reduce(
    (path, name) => Buffer.concat(path.length === 0 || endsWithSlash(path) ? [path, name] : [path, SLASH, name]),
    folder,
  );
}

export const isAbsolute = (path: Buffer): boolean => path[0] === SLASH[0];
export const endsWithSlash = (path: Buffer): boolean => path.at(-1) === SLASH[0];
export const isDot = (name: Buffer): boolean => name.length === 1 && name[0] === DOT;
export const isDotDot = (name: Buffer): boolean => name.length === 2 && name[0] === DOT && name[1] === DOT;

/** Whether it can only name an entry of a folder, and never a place elsewhere. */
export function isPlainName(name: Buffer): boolean {
  return name.length > 0 && !name.includes(SLASH) && !name.includes(0) && !isDot(name) && !isDotDot(name);
}

/** What follows `folder` in `path`, or undefined if the path does not lie under it. */
export function namesBelow(folder: Buffer, path: Buffer): Buffer[] | undefined {
  const names = splitPath(path);
  for (const expected of splitPath(folder)) {
    while (names[0] && isDot(names[0])) names.shift();
    if (!names.shift()?.equals(expected)) return undefined;
  }
  return names;
}
