// The job that finds files which are not where they were last seen. It runs on a file thread.
import { constants } from 'node:fs';
import { errorCode } from '../../../errors.js';
import { fileStatus } from '../../../os/file-status.js';
import { type ByteString, readDirectory, reopen } from '../../../os/files.js';
import { FileType } from '../../protocol/index.js';
import { isRefusal } from '../file-system.js';
import { type FileId, inodeOf, isSameFile } from './file-id.js';
import { Descriptor, type Path, type Tree, typeOf } from './tree.js';

export interface Wanted {
  readonly id: FileId;
  /** Where it has been seen. */
  readonly paths: readonly Path[];
}

/** Each step from the root to a file. */
export type Route = { readonly id: FileId; readonly name: ByteString }[];

/** After one of these, not finding a file does not show that it is gone. */
const SHORTAGES = new Set<string | undefined>(['EMFILE', 'ENFILE', 'ENOMEM']);

function ifReachable<T>(work: () => T): T | undefined {
  try {
    return work();
  } catch (error) {
    if (!isRefusal(error) || SHORTAGES.has(errorCode(error))) throw error;
    return undefined;
  }
}

export function searchingJobs(tree: Tree) {
  function routeTo(path: Path): Route {
    const route: Route = [];
    let file = tree.holdPath([]);
    for (const name of path) {
      using directory = file;
      file = tree.holdChild(directory, name);
      route.push({ id: file.id, name });
    }
    file[Symbol.dispose]();
    return route;
  }

  /** It stats every entry: on overlayfs, a listing's inode numbers need not be the files' own. */
  function scan(path: Path, visit: (name: ByteString, inode: bigint, isDirectory: boolean) => void): void {
    using directory = tree.holdPath(path);
    if (directory.type !== FileType.DIR) return;
    using opened = new Descriptor(reopen(directory.fd, constants.O_RDONLY));
    for (const { name } of readDirectory(opened.fd, 0n)) {
      const status = name === '.' || name === '..' ? undefined : ifReachable(() => fileStatus(directory.fd, name));
      if (status) visit(name, status.inode, typeOf(status) === FileType.DIR);
    }
  }

  return {
    /** Tries the known paths, then the directories around them, nearest first, and so at last the whole export. */
    search(wanted: readonly Wanted[]): Map<FileId, Route> {
      const found = new Map<FileId, Route>();
      function tryPath(id: FileId, path: Path): void {
        const route = found.has(id) ? undefined : ifReachable(() => routeTo(path));
        if (route?.length && isSameFile(id, route.at(-1)!.id)) found.set(id, route);
      }

      const idsByInode = new Map<bigint, FileId[]>();
      const starts = new Map<ByteString, Path>([['', []]]);
      for (const { id, paths } of wanted) {
        idsByInode.set(inodeOf(id), [id, ...(idsByInode.get(inodeOf(id)) ?? [])]);
        for (const path of paths) {
          tryPath(id, path);
          for (let depth = 1; depth < path.length; depth++) {
            starts.set(path.slice(0, depth).join('/'), path.slice(0, depth));
          }
        }
      }

      const stack = [...starts.values()].sort((a, b) => a.length - b.length);
      while (stack.length > 0 && found.size < wanted.length) {
        const directory = stack.pop()!;
        ifReachable(() =>
          scan(directory, (name, inode, isDirectory) => {
            for (const id of idsByInode.get(inode) ?? []) tryPath(id, [...directory, name]);
            if (isDirectory && !starts.has([...directory, name].join('/'))) stack.push([...directory, name]);
          }),
        );
      }
      return found;
    },
  };
}
