import type { Command } from 'commander';
import { splitPath } from '../nfs/client/bytes-path.js';
import { attempt } from '../nfs/client/errors.js';
import { type ListedFile, listFiles } from '../nfs/client/listing.js';
import { inParallel } from '../nfs/client/parallel.js';
import { isDirectory, locate } from '../nfs/client/resolve.js';
import type { Session } from '../nfs/client/session.js';
import { FileType } from '../nfs/protocol/index.js';
import { addClientOptions, type ClientFlags, URL_HELP, withSession } from './nfs-connect.js';
import { addExample } from './options.js';
import { printable, printResult } from './output.js';

const TYPES = {
  [FileType.REG]: ['file', '-'],
  [FileType.DIR]: ['directory', 'd'],
  [FileType.BLK]: ['block-device', 'b'],
  [FileType.CHR]: ['character-device', 'c'],
  [FileType.LNK]: ['symlink', 'l'],
  [FileType.SOCK]: ['socket', 's'],
  [FileType.FIFO]: ['fifo', 'p'],
} as const;

const READLINKS_IN_FLIGHT = 32;

interface Listed extends ListedFile {
  target?: Buffer;
}

export function define(command: Command): void {
  command.argument('<url>', URL_HELP).option('-l, --long', 'show modes, owners, sizes, times and link targets');
  addClientOptions(command).action(async (url: string, flags: ClientFlags & { long?: boolean }) => {
    const withTargets = Boolean(flags.long || flags.json);
    const files = await withSession(url, flags, (session) => attempt('list', url, () => list(session, withTargets)));
    const lines = flags.long ? longLines(files) : files.map(({ name }) => name.toString());
    printResult(flags.json, { entries: flags.json ? files.map(toJson) : [] }, lines.map(printable).join('\n'));
  });
  addExample(command, 'verbline nfs ls -l nfs://10.0.0.2/export');
}

async function list({ nfs, root, path }: Session, withTargets: boolean): Promise<Listed[]> {
  const { file } = await locate(nfs, root, path, true);
  if (!isDirectory(file)) return [{ ...file, name: splitPath(path).at(-1) ?? root.path }];
  const files: Listed[] = await listFiles(nfs, file.handle);
  const links = withTargets ? files.filter(({ attributes }) => attributes.type === FileType.LNK) : [];
  await inParallel(links, READLINKS_IN_FLIGHT, async (link) => {
    link.target = await nfs.readlink(link.handle);
  });
  return files;
}

function modifiedAt({ attributes: { mtime } }: Listed): string {
  return new Date(mtime.seconds * 1000 + mtime.nanoseconds / 1e6).toISOString();
}

function toJson(file: Listed): object {
  const { type, size, mode, uid, gid } = file.attributes;
  const [name, target] = [file.name.toString(), file.target?.toString()];
  return { name, type: TYPES[type][0], size: Number(size), mode, uid, gid, mtime: modifiedAt(file), target };
}

/** Such as `rwxr-sr-x`. */
function permissions(mode: number): string {
  const triples = [...'sst'].map((special, index) => {
    const bits = mode >> (6 - 3 * index);
    const [on, off] = mode & (0o4000 >> index) ? [special, special.toUpperCase()] : ['x', '-'];
    return `${bits & 4 ? 'r' : '-'}${bits & 2 ? 'w' : '-'}${bits & 1 ? on : off}`;
  });
  return triples.join('');
}

function longLines(files: Listed[]): string[] {
  const columns = (['uid', 'gid', 'size'] as const).map((key) => {
    const width = files.reduce((widest, { attributes }) => Math.max(widest, String(attributes[key]).length), 0);
    return ({ attributes }: Listed) => String(attributes[key]).padStart(width);
  });
  return files.map((file) => {
    const { type, mode } = file.attributes;
    const numbers = columns.map((column) => column(file)).join(' ');
    const target = file.target ? ` -> ${file.target}` : '';
    return `${TYPES[type][1]}${permissions(mode)} ${numbers} ${modifiedAt(file).slice(0, 19)}Z ${file.name}${target}`;
  });
}
