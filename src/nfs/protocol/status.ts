/** `nfsstat3`, without the `NFS3ERR_` prefix. MOUNT's `mountstat3` is a subset, with the same numbers. */
export const NfsStatus = {
  OK: 0,
  PERM: 1,
  NOENT: 2,
  IO: 5,
  NXIO: 6,
  ACCES: 13,
  EXIST: 17,
  XDEV: 18,
  NODEV: 19,
  NOTDIR: 20,
  ISDIR: 21,
  INVAL: 22,
  FBIG: 27,
  NOSPC: 28,
  ROFS: 30,
  MLINK: 31,
  NAMETOOLONG: 63,
  NOTEMPTY: 66,
  DQUOT: 69,
  STALE: 70,
  REMOTE: 71,
  BADHANDLE: 10001,
  NOT_SYNC: 10002,
  BAD_COOKIE: 10003,
  NOTSUPP: 10004,
  TOOSMALL: 10005,
  SERVERFAULT: 10006,
  BADTYPE: 10007,
  JUKEBOX: 10008,
} as const;
export type NfsStatus = (typeof NfsStatus)[keyof typeof NfsStatus];

/** The system's error codes that have a status of the same meaning. */
const EQUIVALENTS: readonly (readonly [code: string, status: NfsStatus])[] = [
  ['EPERM', NfsStatus.PERM],
  ['ENOENT', NfsStatus.NOENT],
  ['EIO', NfsStatus.IO],
  ['ENXIO', NfsStatus.NXIO],
  ['EACCES', NfsStatus.ACCES],
  ['EEXIST', NfsStatus.EXIST],
  ['EXDEV', NfsStatus.XDEV],
  ['ENODEV', NfsStatus.NODEV],
  ['ENOTDIR', NfsStatus.NOTDIR],
  ['EISDIR', NfsStatus.ISDIR],
  ['EINVAL', NfsStatus.INVAL],
  ['EFBIG', NfsStatus.FBIG],
  ['ENOSPC', NfsStatus.NOSPC],
  ['EROFS', NfsStatus.ROFS],
  ['EMLINK', NfsStatus.MLINK],
  ['ENAMETOOLONG', NfsStatus.NAMETOOLONG],
  ['ENOTEMPTY', NfsStatus.NOTEMPTY],
  ['EDQUOT', NfsStatus.DQUOT],
  ['ESTALE', NfsStatus.STALE],
  ['EREMOTE', NfsStatus.REMOTE],
  ['ENOTSUP', NfsStatus.NOTSUPP],
  ['EAGAIN', NfsStatus.JUKEBOX],
];

const STATUS_OF_CODE = new Map<string | undefined, NfsStatus>([
  ...EQUIVALENTS,
  ['EOPNOTSUPP', NfsStatus.NOTSUPP],
  ['E2BIG', NfsStatus.FBIG],
  // Shortages pass, so the client is told to try again.
  ['ENOMEM', NfsStatus.JUKEBOX],
  ['EMFILE', NfsStatus.JUKEBOX],
  ['ENFILE', NfsStatus.JUKEBOX],
  ['ETIMEDOUT', NfsStatus.JUKEBOX],
]);

const CODE_OF_STATUS = new Map<number, string>([
  ...EQUIVALENTS.map(([code, status]) => [status, code] as const),
  [NfsStatus.BADHANDLE, 'ESTALE'],
  [NfsStatus.BADTYPE, 'EINVAL'],
]);

/** The status that answers a system error's `code`, such as `ENOENT`. One with no counterpart is an I/O error. */
export function statusOfCode(code: string | undefined): NfsStatus {
  return STATUS_OF_CODE.get(code) ?? NfsStatus.IO;
}

/** The `node:fs` error code for a failed status. One with no counterpart is `EIO`. */
export function codeOfStatus(status: number): string {
  return CODE_OF_STATUS.get(status) ?? 'EIO';
}

/** Such as `NFS3ERR_STALE`. */
export function statusName(status: number): string {
  if (status === NfsStatus.OK) return 'NFS3_OK';
  const name = Object.entries(NfsStatus).find(([, value]) => value === status)?.[0];
  return name === undefined ? `status ${status}` : `NFS3ERR_${name}`;
}
