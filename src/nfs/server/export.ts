// What the MOUNT and NFS programs share: an export, and the way a call on it is admitted and answered.
import { VerblineError } from '../../errors.js';
import type { ServerCall } from '../../rpc/index.js';
import { NfsStatus, statusOfCode } from '../protocol/index.js';
import { type FileSystem, isRefusal, refusal } from './file-system.js';
import type { Policy } from './policy.js';

export interface Export {
  /** The absolute path that clients mount, and others that lead to the same directory. */
  readonly paths: readonly [string, ...string[]];
  readonly files: FileSystem;
  readonly policy: Policy;
  /** Something that the server's operator should know. */
  report(problem: VerblineError): void;
}

const OWN_STATUSES: Readonly<Record<string, NfsStatus>> = {
  EBADHANDLE: NfsStatus.BADHANDLE,
  EBADCOOKIE: NfsStatus.BAD_COOKIE,
  EBADTYPE: NfsStatus.BADTYPE,
  ENOTSYNC: NfsStatus.NOT_SYNC,
  ETOOSMALL: NfsStatus.TOOSMALL,
};

export function admit({ policy, report }: Export, { peer }: ServerCall): void {
  if (policy.admits(peer.address)) return;
  report(
    new VerblineError('NFS_HOST_REFUSED', {
      problem: `Refused ${peer.address}, which is not among the hosts allowed.`,
      nextStep: `To serve it, start the server with --allow ${peer.address}.`,
      facts: { peer: peer.address },
    }),
  );
  throw refusal('EACCES');
}

/** The status that tells a client of `error`. A fault in the program, or in the call's XDR, is thrown on. */
export function statusOf({ paths: [directory], report }: Export, error: unknown): NfsStatus {
  if (!isRefusal(error)) throw error;
  const status = OWN_STATUSES[error.code] ?? statusOfCode(error.code);
  const facts = { directory, systemCode: error.code };
  if (status === NfsStatus.NOSPC) {
    const problem = `The disk of ${directory} is full, and a client's change was refused.`;
    report(new VerblineError('NFS_DISK_FULL', { problem, nextStep: 'Free some space; the server goes on.', facts }));
  } else if (status === NfsStatus.IO) {
    const problem = `${error.syscall} failed with ${error.code} in ${directory}, and a client got an I/O error.`;
    report(new VerblineError('NFS_IO_FAILED', { problem, nextStep: "Look at the kernel's log for the disk.", facts }));
  }
  return status;
}
