import type { Command } from 'commander';
import { splitPath } from '../nfs/client/bytes-path.js';
import { attempt } from '../nfs/client/errors.js';
import { deniedEntry, type ListedFile, listFiles, listNames } from '../nfs/client/listing.js';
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
  addClientOptions(command).action((url: string, flags: ClientFlags & { long?: boolean }) =>
    withSession(url, flags, (session) =>
      attempt('list', url, () => (flags.long || flags.json ? printDetails(session, flags.json) : printNames(session))),
    ),
  );
  addExample(command, 'verbline nfs ls -l nfs://10.0.0.2/export');
}

async function locateListed({ nfs, root, path }: Session): Promise<Listed> {
  const { file } = await locate(nfs, root, path, true);
  return { ...file, name: splitPath(path).at(-1) ?? root.path };
}

/** Names alone spare the server a lookup of each entry. */
async function printNames(session: Session): Promise<void> {
  const top = await locateListed(session);
  const names = isDirectory(top) ? await listNames(session.nfs, top.handle) : [top.name];
  printResult(false, {}, names.map((name) => printable(name.toString())).join('\n'));
}

/** As ls does, it prints what it can before it fails on an entry that is denied. */
async function printDetails(session: Session, json: boolean | undefined): Promise<void> {
  const { nfs } = session;
  const top = await locateListed(session);
  const denied: Buffer[] = [];
  const files: Listed[] = isDirectory(top) ? await listFiles(nfs, top.handle, (name) => denied.push(name)) : [top];
  const links = files.filter(({ attributes }) => attributes.type === FileType.LNK);
  await inParallel(links, READLINKS_IN_FLIGHT, async (link) => {
    link.target = await nfs.readlink(link.handle);
  });
  const deniedNames = denied.sort(Buffer.compare).map(String);
  if (json) {
    printResult(true, { entries: [...files.map(toJson), ...deniedNames.map((name) => ({ name }))] }, '');
  } else {
    const lines = [...longLines(files), ...deniedNames.map((name) => `?????????? ${name}`)];
    printResult(false, {}, lines.map(printable).join('\n'));
  }
  if (denied.length === 0) return;
  // Exiting at once would cut a long listing short.
  await new Promise((flushed) => process.stdout.write('', flushed));
  throw deniedEntry(denied[0]!);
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
