// The files of one export, as the protocol sees them.
import { errorCode } from '../../errors.js';
import type { User } from '../../os/credentials.js';
import type { ByteString } from '../../os/files.js';
import type {
  Attributes,
  Change,
  FileSystemUsage,
  FileType,
  Handle,
  NewAttributes,
  NfsTime,
  Stability,
} from '../protocol/index.js';

export type { ByteString, User };

/** A file, and the handle that names it from now on. */
export interface Found {
  readonly handle: Handle;
  readonly attributes: Attributes;
}

export type NewFile =
  | { readonly kind: 'unchecked' | 'guarded' | 'directory'; readonly attributes: NewAttributes }
  | { readonly kind: 'exclusive'; readonly verifier: readonly [high: number, low: number] }
  | { readonly kind: 'symlink'; readonly attributes: NewAttributes; readonly target: ByteString }
  | {
      readonly kind: 'special';
      readonly attributes: NewAttributes;
      readonly type: FileType;
      readonly major: number;
      readonly minor: number;
    };

export interface ListRequest {
  /** 0, or the cookie of the last entry seen. */
  readonly cookie: bigint;
  /** Each entry takes `entryBytes` and its name, rounded up to a multiple of four, from `maxBytes`. */
  readonly maxBytes: number;
  readonly entryBytes: number;
  /** Also look each entry up, where the user may. */
  readonly lookUp: boolean;
}

export interface Listing<File = Found> {
  readonly directory: Attributes;
  readonly entries: readonly {
    readonly fileid: bigint;
    readonly name: ByteString;
    readonly cookie: bigint;
    readonly file?: File | undefined;
  }[];
  readonly eof: boolean;
}

export interface Written {
  readonly change: Change;
  /** It differs from that of an earlier write if that write's data may have been lost. */
  readonly verifier: Buffer;
}

/**
 * A method that fails rejects with a system error's `code`, or with `EBADHANDLE` or `ENOTSYNC`. Every change but an
 * unstable write is on disk when its promise settles. Buffers must be stable memory, and are in use until then.
 */
export interface FileSystem {
  readonly root: Handle;
  readonly limits: { readonly maxLinks: number; readonly maxNameBytes: number };
  attributes(file: Handle): Promise<Attributes>;
  /** With `guard`, only if that is the file's ctime. */
  setAttributes(user: User, file: Handle, wanted: NewAttributes, guard?: NfsTime): Promise<Change>;
  lookUp(user: User, directory: Handle, name: ByteString): Promise<Found & { directory: Attributes }>;
  /** Which of the `Access` bits asked for the user has. */
  access(user: User, file: Handle, asked: number): Promise<{ granted: number; attributes: Attributes }>;
  readLink(file: Handle): Promise<{ target: ByteString; attributes: Attributes }>;
  read(user: User, file: Handle, offset: bigint, into: Buffer): Promise<{ count: number; attributes: Attributes }>;
  write(user: User, file: Handle, offset: bigint, data: Buffer, how: Stability): Promise<Written & { count: number }>;
  commit(user: User, file: Handle): Promise<Written>;
  create(user: User, directory: Handle, name: ByteString, file: NewFile): Promise<Found & { directory: Change }>;
  remove(user: User, directory: Handle, name: ByteString, kind: 'file' | 'directory'): Promise<Change>;
  rename(
    user: User,
    from: Handle,
    fromName: ByteString,
    to: Handle,
    toName: ByteString,
  ): Promise<{ from: Change; to: Change }>;
  link(
    user: User,
    file: Handle,
    directory: Handle,
    name: ByteString,
  ): Promise<{ attributes: Attributes; directory: Change }>;
  list(user: User, directory: Handle, request: ListRequest): Promise<Listing>;
  usage(file: Handle): Promise<FileSystemUsage & { attributes: Attributes }>;
  close(): Promise<void>;
}

/** A refusal that is an answer to the client, shaped like the kernel's own. */
export function refusal(code: string, syscall = 'nfs'): NodeJS.ErrnoException {
  return Object.assign(new Error(code), { code, syscall });
}

/** Tells an answer, from the kernel or from `refusal`, from a fault in the program. */
export function isRefusal(error: unknown): error is NodeJS.ErrnoException & { code: string; syscall: string } {
  return errorCode(error) !== undefined && 'syscall' in (error as object);
}

/** What `work` returns, or undefined if it is refused. */
export function attempt<T>(work: () => T): T | undefined {
  try {
    return work();
  } catch (error) {
    if (isRefusal(error)) return undefined;
    throw error;
  }
}
