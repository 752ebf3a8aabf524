// NFS version 3 and MOUNT version 3, by RFC 1813's names.

export const NFS_PROGRAM = 100003;
export const NFS_VERSION = 3;
export const MOUNT_PROGRAM = 100005;
export const MOUNT_VERSION = 3;

export const NFS_RDMA_PORT = 20049;
export const NFS_TCP_PORT = 2049;
export const MOUNT_PORT = 20048;

export const MAX_HANDLE_BYTES = 64;
/** Of the cookie, create and write verifiers alike. */
export const VERIFIER_BYTES = 8;
/** The protocol bounds neither names nor link targets. These are Linux's bounds. */
export const MAX_NAME_BYTES = 255;
export const MAX_PATH_BYTES = 4096;
export const MAX_MOUNT_PATH_BYTES = 1024;
export const MAX_MOUNT_NAME_BYTES = 255;

export const NfsProcedure = {
  NULL: 0,
  GETATTR: 1,
  SETATTR: 2,
  LOOKUP: 3,
  ACCESS: 4,
  READLINK: 5,
  READ: 6,
  WRITE: 7,
  CREATE: 8,
  MKDIR: 9,
  SYMLINK: 10,
  MKNOD: 11,
  REMOVE: 12,
  RMDIR: 13,
  RENAME: 14,
  LINK: 15,
  READDIR: 16,
  READDIRPLUS: 17,
  FSSTAT: 18,
  FSINFO: 19,
  PATHCONF: 20,
  COMMIT: 21,
} as const;

export const MountProcedure = { NULL: 0, MNT: 1, DUMP: 2, UMNT: 3, UMNTALL: 4, EXPORT: 5 } as const;

/** `ftype3` */
export const FileType = { REG: 1, DIR: 2, BLK: 3, CHR: 4, LNK: 5, SOCK: 6, FIFO: 7 } as const;
export type FileType = (typeof FileType)[keyof typeof FileType];

/** The `S_IFMT` bits of a POSIX mode, for each type. On the wire a mode has only `MODE_MASK`. */
export const FORMAT_BITS: Readonly<Record<FileType, number>> = {
  [FileType.REG]: 0o100000,
  [FileType.DIR]: 0o040000,
  [FileType.BLK]: 0o060000,
  [FileType.CHR]: 0o020000,
  [FileType.LNK]: 0o120000,
  [FileType.SOCK]: 0o140000,
  [FileType.FIFO]: 0o010000,
};
export const MODE_MASK = 0o7777;

/** The bits of ACCESS. */
export const Access = { READ: 0x01, LOOKUP: 0x02, MODIFY: 0x04, EXTEND: 0x08, DELETE: 0x10, EXECUTE: 0x20 } as const;

/** `stable_how` */
export const Stability = { UNSTABLE: 0, DATA_SYNC: 1, FILE_SYNC: 2 } as const;
export type Stability = (typeof Stability)[keyof typeof Stability];

/** `createmode3` */
export const CreateMode = { UNCHECKED: 0, GUARDED: 1, EXCLUSIVE: 2 } as const;
export type CreateMode = (typeof CreateMode)[keyof typeof CreateMode];

/** `time_how` */
export const TimeChange = { DONT_CHANGE: 0, SET_TO_SERVER_TIME: 1, SET_TO_CLIENT_TIME: 2 } as const;

/** The bits of FSINFO's `properties`. */
export const FileSystemProperty = { LINK: 0x01, SYMLINK: 0x02, HOMOGENEOUS: 0x08, CANSETTIME: 0x10 } as const;
