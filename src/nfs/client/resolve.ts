// NFS looks up one name at a time, so the client walks paths and follows symbolic links.
import { FileType, MAX_NAME_BYTES, type NameInDirectory } from '../protocol/index.js';
import { endsWithSlash, isAbsolute, isDot, isDotDot, joinPath, namesBelow, splitPath } from './bytes-path.js';
import { Refusal } from './errors.js';
import type { Procedures, RemoteFile } from './procedures.js';

/** The way down from an export's root, with no link or `..` in it. */
export interface Trail {
  /** Absolute, on the server. */
  readonly path: Buffer;
  readonly file: RemoteFile;
  /** Absent at the export's root. */
  readonly parent?: Trail;
}

export interface Resolved {
  /** Absent if only the last name is missing. */
  readonly found: Trail | undefined;
  /** The folder in which the last name was looked up. */
  readonly folder: Trail;
  /** Absent if the path ends in `.` or `..`, or has no name. */
  readonly place: NameInDirectory | undefined;
}

/** Linux's limit. */
const MAX_LINKS = 40;

export const isDirectory = ({ attributes }: RemoteFile): boolean => attributes.type === FileType.DIR;

function rootOf(trail: Trail): Trail {
  let root = trail;
  while (root.parent) root = root.parent;
  return root;
}

function leavesExport(root: Trail): Refusal {
  return new Refusal('EXDEV', {
    reason: `a symbolic link or ".." leads out of the export ${root.path}`,
    nextStep: 'Name the file by a path within an export.',
  });
}

/** Walks `path` from `start`, whether or not it begins with a slash. `follow` applies to a link at its end. */
export async function resolve(nfs: Procedures, start: Trail, path: Buffer, follow: boolean): Promise<Resolved> {
  const names = splitPath(path);
  let wantsFolder = endsWithSlash(path);
  let links = 0;
  let at = start;
  for (let name = names.shift(); name; name = names.shift()) {
    if (!isDirectory(at.file)) throw new Refusal('ENOTDIR');
    if (name.length > MAX_NAME_BYTES) throw new Refusal('ENAMETOOLONG');
    if (isDot(name)) continue;
    if (isDotDot(name)) {
      if (!at.parent) throw leavesExport(at);
      at = at.parent;
      continue;
    }
    const last = names.length === 0;
    const place = { directory: at.file.handle, name };
    const file = last ? await nfs.find(place) : await nfs.lookup(place);
    if (!file) return { found: undefined, folder: at, place };
    if (file.attributes.type === FileType.LNK && (follow || !last)) {
      if (++links > MAX_LINKS) throw new Refusal('ELOOP');
      const target = await nfs.readlink(file.handle);
      if (isAbsolute(target)) at = rootOf(at);
      const next = isAbsolute(target) ? namesBelow(at.path, target) : splitPath(target);
      if (!next) throw leavesExport(at);
      wantsFolder ||= last && endsWithSlash(target);
      names.unshift(...next);
      continue;
    }
    const found = { path: joinPath(at.path, name), file, parent: at };
    if (last && wantsFolder && !isDirectory(file)) throw new Refusal('ENOTDIR');
    if (last) return { found, folder: at, place };
    at = found;
  }
  // What the trail remembers of a folder may be old.
  const file = { handle: at.file.handle, attributes: await nfs.getattr(at.file.handle) };
  return { found: { ...at, file }, folder: at, place: undefined };
}

/** As `resolve`, for something that must exist. A final slash follows a link, as it does in POSIX. */
export async function locate(nfs: Procedures, start: Trail, path: Buffer, follow: boolean): Promise<Trail> {
  const { found } = await resolve(nfs, start, path, follow || endsWithSlash(path));
  if (!found) throw new Refusal('ENOENT');
  return found;
}
