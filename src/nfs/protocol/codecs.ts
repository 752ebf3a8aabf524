// The XDR of the structures that calls and replies share.
import { malformedXdr, type XdrReader, type XdrWriter } from '../../rpc/xdr.js';
import { FileType, MAX_HANDLE_BYTES, MAX_PATH_BYTES, MODE_MASK, TimeChange } from './constants.js';
import type { Attributes, Change, ChangeAttributes, Handle, NameInDirectory, NewAttributes, NfsTime } from './types.js';

/** The encoded size of `fattr3`. */
export const ATTRIBUTES_BYTES = 84;

export function readHandle(reader: XdrReader): Handle {
  return reader.opaque(MAX_HANDLE_BYTES);
}

export function writeHandle(writer: XdrWriter, handle: Handle): XdrWriter {
  return writer.opaque(handle);
}

/** A name of up to a path's length decodes, so that a server can answer NFS3ERR_NAMETOOLONG. */
export function readNameInDirectory(reader: XdrReader): NameInDirectory {
  return { directory: readHandle(reader), name: reader.opaque(MAX_PATH_BYTES) };
}

export function writeNameInDirectory(writer: XdrWriter, { directory, name }: NameInDirectory): XdrWriter {
  return writer.opaque(directory).opaque(name);
}

export function readTime(reader: XdrReader): NfsTime {
  return { seconds: reader.uint32(), nanoseconds: reader.uint32() };
}

export function writeTime(writer: XdrWriter, { seconds, nanoseconds }: NfsTime): XdrWriter {
  return writer.uint32(seconds).uint32(nanoseconds);
}

export function readFileType(reader: XdrReader): FileType {
  const type = reader.uint32();
  if (type < FileType.REG || type > FileType.FIFO) throw malformedXdr(`${type} is not a file type`);
  return type as FileType;
}

export function readAttributes(reader: XdrReader): Attributes {
  return {
    type: readFileType(reader),
    mode: reader.uint32() & MODE_MASK,
    nlink: reader.uint32(),
    uid: reader.uint32(),
    gid: reader.uint32(),
    size: reader.uint64(),
    used: reader.uint64(),
    rdevMajor: reader.uint32(),
    rdevMinor: reader.uint32(),
    fsid: reader.uint64(),
    fileid: reader.uint64(),
    atime: readTime(reader),
    mtime: readTime(reader),
    ctime: readTime(reader),
  };
}

export function writeAttributes(writer: XdrWriter, attributes: Attributes): XdrWriter {
  writer.uint32(attributes.type).uint32(attributes.mode & MODE_MASK);
  writer.uint32(attributes.nlink).uint32(attributes.uid).uint32(attributes.gid);
  writer.uint64(attributes.size).uint64(attributes.used);
  writer.uint32(attributes.rdevMajor).uint32(attributes.rdevMinor);
  writer.uint64(attributes.fsid).uint64(attributes.fileid);
  writeTime(writer, attributes.atime);
  writeTime(writer, attributes.mtime);
  return writeTime(writer, attributes.ctime);
}

/** `post_op_attr` */
export function readOptionalAttributes(reader: XdrReader): Attributes | undefined {
  return reader.optional(readAttributes);
}

export function writeOptionalAttributes(writer: XdrWriter, attributes: Attributes | undefined): XdrWriter {
  return writer.optional(attributes, writeAttributes);
}

function readChangeAttributes(reader: XdrReader): ChangeAttributes {
  return { size: reader.uint64(), mtime: readTime(reader), ctime: readTime(reader) };
}

function writeChangeAttributes(writer: XdrWriter, { size, mtime, ctime }: ChangeAttributes): XdrWriter {
  return writeTime(writeTime(writer.uint64(size), mtime), ctime);
}

export function readChange(reader: XdrReader): Change {
  return { before: reader.optional(readChangeAttributes), after: readOptionalAttributes(reader) };
}

export function writeChange(writer: XdrWriter, { before, after }: Change): XdrWriter {
  return writeOptionalAttributes(writer.optional(before, writeChangeAttributes), after);
}

function readNewTime(reader: XdrReader): NewAttributes['mtime'] {
  const how = reader.uint32();
  if (how === TimeChange.DONT_CHANGE) return undefined;
  if (how === TimeChange.SET_TO_SERVER_TIME) return 'now';
  if (how === TimeChange.SET_TO_CLIENT_TIME) return readTime(reader);
  throw malformedXdr(`${how} is not a way to set a time`);
}

function writeNewTime(writer: XdrWriter, time: NewAttributes['mtime']): XdrWriter {
  if (time === undefined) return writer.uint32(TimeChange.DONT_CHANGE);
  if (time === 'now') return writer.uint32(TimeChange.SET_TO_SERVER_TIME);
  return writeTime(writer.uint32(TimeChange.SET_TO_CLIENT_TIME), time);
}

export function readNewAttributes(reader: XdrReader): NewAttributes {
  return {
    mode: reader.optional(() => reader.uint32() & MODE_MASK),
    uid: reader.optional(() => reader.uint32()),
    gid: reader.optional(() => reader.uint32()),
    size: reader.optional(() => reader.uint64()),
    atime: readNewTime(reader),
    mtime: readNewTime(reader),
  };
}

export function writeNewAttributes(writer: XdrWriter, attributes: NewAttributes): XdrWriter {
  writer.optional(attributes.mode, (_, mode) => writer.uint32(mode & MODE_MASK));
  writer.optional(attributes.uid, (_, uid) => writer.uint32(uid));
  writer.optional(attributes.gid, (_, gid) => writer.uint32(gid));
  writer.optional(attributes.size, (_, size) => writer.uint64(size));
  return writeNewTime(writeNewTime(writer, attributes.atime), attributes.mtime);
}
