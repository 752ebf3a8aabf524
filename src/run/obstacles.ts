// Why a program may not find the device.
import { accessSync, closeSync, constants, existsSync, openSync, readdirSync, readSync, statSync } from 'node:fs';
import { delimiter, dirname, join } from 'node:path';
import { findLibrary } from '../os/libraries.js';

const ELF = { magic: '\x7fELF', class: 4, tableOffset: 32, entryBytes: 54, entries: 56 };
const CLASS_64 = 2;
const PT_INTERP = 3;
/** The table of segments follows the header. */
const HEAD_BYTES = 8192;
const SET_USER = 0o4000;
const SET_GROUP = 0o2000;

function isRunnable(path: string): boolean {
  try {
    accessSync(path, constants.R_OK | constants.X_OK);
    return statSync(path).isFile();
  } catch {
    return false;
  }
}

function readHead(path: string): Buffer {
  const head = Buffer.alloc(HEAD_BYTES);
  const fd = openSync(path, 'r');
  try {
    readSync(fd, head);
  } finally {
    closeSync(fd);
  }
  return head;
}

function isStatic(head: Buffer): boolean {
  const [start, step] = [Number(head.readBigUInt64LE(ELF.tableOffset)), head.readUInt16LE(ELF.entryBytes)];
  const offsets = Array.from({ length: head.readUInt16LE(ELF.entries) }, (_, index) => start + index * step);
  return offsets.every((at) => at + 4 <= head.length && head.readUInt32LE(at) !== PT_INTERP);
}

/** Why preloading cannot reach a program, if it cannot. Its children may still be reached. */
export function whyUnreachable(program: string): string | undefined {
  const folders = program.includes('/') ? [''] : (process.env.PATH ?? '').split(delimiter);
  const path = folders.map((folder) => join(folder, program)).find(isRunnable);
  const head = path === undefined ? undefined : readHead(path);
  if (path === undefined || head?.toString('latin1', 0, 4) !== ELF.magic) return undefined;
  const { mode, uid, gid } = statSync(path);
  const unreachable = (cause: string, nextStep: string): string =>
    `${path} ${cause}, so the RDMA device cannot be preloaded into it. ${nextStep}`;
  if ((mode & SET_USER && uid !== process.getuid!()) || (mode & SET_GROUP && gid !== process.getgid!())) {
    return unreachable(
      'is setuid or setgid',
      'Run a copy without that bit, or change user first, as in: sudo verbline run -- PROGRAM',
    );
  }
  if (head[ELF.class] !== CLASS_64) return unreachable('is a 32-bit program', 'Build it for 64 bits.');
  return isStatic(head) ? unreachable('is linked statically', 'Link it dynamically, without -static.') : undefined;
}

/** What this system lacks for any program to use the device, if anything. */
export function missingLibrary(): string | undefined {
  const install =
    'Install it: apt install libibverbs1 ibverbs-providers librdmacm1, or dnf install libibverbs librdmacm';
  const library = findLibrary('libibverbs.so.1');
  if (library === undefined) return `This system has no libibverbs. ${install}`;
  const folders = [dirname(library), join(dirname(library), 'libibverbs')].filter(existsSync);
  const hasProvider = folders.some((folder) => readdirSync(folder).some((name) => /^librxe-rdmav\d+\.so$/.test(name)));
  return hasProvider ? undefined : `libibverbs has no rxe provider (librxe-rdmav*.so in ${folders.at(-1)}). ${install}`;
}
