import { getSystemErrorMap } from 'node:util';
import { errorCode, VerblineError } from '../../errors.js';
import { codeOfStatus, statusName } from '../protocol/status.js';

/** An operation failed as a file system's would. `explain` adds which one, and on what. */
export class Refusal extends Error {
  readonly code: string;
  readonly detail: { readonly status?: number; readonly reason?: string; readonly nextStep?: string };

  constructor(code: string, detail: Refusal['detail'] = {}) {
    super(code);
    this.code = code;
    this.detail = detail;
  }
}

export const refusalOf = (status: number): Refusal => new Refusal(codeOfStatus(status), { status });

/** The server's answer decodes, but cannot be right. */
export function badReply(what: string): VerblineError {
  return new VerblineError('NFS_BAD_REPLY', {
    problem: `The NFS server ${what}.`,
    nextStep: "Check the server's log and its file system; do not trust its data until you know why.",
  });
}

/** For `catch`: gives undefined in place of an error with this code. */
export function unless(code: string): (error: unknown) => undefined {
  return (error) => {
    if (errorCode(error) !== code) throw error;
    return undefined;
  };
}

/** For codes that Node 20 has no words for. */
const REASONS: Record<string, string> = {
  ESTALE: 'the server no longer knows this file',
  EDQUOT: 'disk quota exceeded',
  EREMOTE: 'it lies on another server',
};

const NEXT_STEPS: Record<string, string> = {
  ENOENT: 'Check the spelling, and that the folder above it exists.',
  ENOTDIR: 'Check that each folder in the path is one.',
  EISDIR: 'Name a file.',
  EEXIST: 'Remove what is there, or choose another name.',
  ENOTEMPTY: 'Empty the folder first.',
  EACCES: 'Check the owner and mode of the file and of the folders above it.',
  EPERM: 'Check who owns the file.',
  EROFS: 'Write somewhere else.',
  ENOSPC: 'Free some space on that disk, then try again.',
  EDQUOT: 'Remove some files or raise the quota, then try again.',
  EFBIG: 'Use a file system, and a file size limit, that allow a file this large.',
  ENAMETOOLONG: 'Use a shorter name or path.',
  ELOOP: 'Look for a symbolic link that leads back to itself.',
  EPIPE: 'See why the program that reads it stopped early.',
  EMFILE: 'Raise the limit on open files with `ulimit -n`.',
};

const NEXT_STEPS_ON_SERVER: Record<string, string> = {
  ...NEXT_STEPS,
  EACCES: `${NEXT_STEPS.EACCES} A server treats root as nobody unless it exports with no_root_squash (--no-root-squash).`,
  EROFS: 'Have the server export it with rw (without --read-only), or write somewhere else.',
  ENOSPC: "Free some space on the server's disk, then try again.",
  ESTALE: 'It was removed or replaced, or its export changed. Try again from its path.',
  EAGAIN: 'The server is busy, or is fetching the file from slow storage. Try again later.',
};

/**
 * Turns a refusal, or an error of `node:fs`, into one that names the operation, the path and the next step, and that
 * has `code`, `syscall` and `path` as Node's do. Any other error stays as it is.
 */
export function explain(error: unknown, operation: string, path: string): unknown {
  const remote = error instanceof Refusal;
  if (!remote && (error instanceof VerblineError || !(error instanceof Error && 'syscall' in error))) return error;
  const code = errorCode(error) ?? 'EIO';
  const { status, reason, nextStep } = remote ? error.detail : ({} as Refusal['detail']);
  const words = reason ?? [...getSystemErrorMap().values()].find(([name]) => name === code)?.[1] ?? REASONS[code];
  const named = code === 'EIO' && status !== undefined ? statusName(status) : code;
  const usual = remote
    ? (NEXT_STEPS_ON_SERVER[code] ?? "Check the arguments, and the server's log.")
    : (NEXT_STEPS[code] ?? 'Check that file and its disk.');
  const explained = new VerblineError(code, {
    problem: `Cannot ${operation} ${path}: ${words ?? 'it failed'} (${named}).`,
    nextStep: nextStep ?? usual,
    facts: { operation, path, ...(status !== undefined && { status: statusName(status) }) },
    cause: remote ? undefined : error,
  });
  return Object.assign(explained, { syscall: operation, path });
}

/** Runs `action`, and explains its failure. */
export async function attempt<T>(operation: string, path: string | Buffer, action: () => Promise<T>): Promise<T> {
  try {
    return await action();
  } catch (error) {
    throw explain(error, operation, path.toString());
  }
}
