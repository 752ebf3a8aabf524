// Which chunks a call needs, and whether its reply used them rightly: a client's arithmetic on chunks.
import { VerblineError } from '../../errors.js';
import type { OutgoingCall } from '../channel.js';
import { malformedXdr, messageLength, padding } from '../xdr.js';
import {
  type Chunk,
  chunkLength,
  HeaderError,
  HeaderType,
  MIN_HEADER_BYTES,
  PREFIX_BYTES,
  type Prefix,
  readChunkLists,
} from './header.js';
import type { Agreement } from './private-data.js';

/** What a chunk of one segment adds to the header. */
const READ_CHUNK_BYTES = 24;
const WRITE_CHUNK_BYTES = 24;
const REPLY_CHUNK_BYTES = 20;

export interface CallPlan {
  /** What the server reads: nothing, the placed item, or the whole call. */
  readonly read: 'none' | 'item' | 'all';
  readonly hasWriteChunk: boolean;
  /** Zero for none. */
  readonly replyChunkBytes: number;
}

export function planCall({ message, maxReplyBytes, receiveInto }: OutgoingCall, agreement: Agreement): CallPlan {
  const itemBytes = receiveInto ? receiveInto.length + padding(receiveInto.length) : 0;
  const hasWriteChunk = itemBytes > 0 && MIN_HEADER_BYTES + maxReplyBytes + itemBytes > agreement.receiveBytes;
  let headerBytes = MIN_HEADER_BYTES + (hasWriteChunk ? WRITE_CHUNK_BYTES : 0);
  const replyChunkBytes = headerBytes + maxReplyBytes > agreement.receiveBytes ? maxReplyBytes : 0;
  if (replyChunkBytes > 0) headerBytes += REPLY_CHUNK_BYTES;

  const room = agreement.sendBytes - headerBytes;
  const fitsWithoutItem = message.bytes.length + READ_CHUNK_BYTES <= room;
  const read = messageLength(message) <= room ? 'none' : fitsWithoutItem ? 'item' : 'all';
  return { read, hasWriteChunk, replyChunkBytes };
}

/** The memory behind the chunks that a call offered for its reply. */
export interface ReplyRoom {
  readonly write: Buffer | undefined;
  readonly reply: Buffer | undefined;
}

function usedPart(chunk: Chunk | undefined, room: Buffer | undefined): Buffer | undefined {
  const length = chunkLength(chunk);
  if (length > (room?.length ?? 0)) throw malformedXdr(`a reply claims ${length} bytes of a smaller chunk`);
  return length > 0 ? room!.subarray(0, length) : undefined;
}

function transportError(received: Buffer): VerblineError {
  const isVersion = received.length >= PREFIX_BYTES + 4 && received.readUInt32BE(PREFIX_BYTES) === HeaderError.VERS;
  return new VerblineError('RPC_RDMA_ERROR', {
    problem: isVersion
      ? 'The server does not speak version 1 of RPC over RDMA (ERR_VERS).'
      : "The server could not use a call's chunks, or its reply did not fit them (ERR_CHUNK).",
    nextStep: isVersion ? 'Use TCP with this server.' : 'Move less in one call, or use TCP.',
    facts: { error: isVersion ? 'ERR_VERS' : 'ERR_CHUNK' },
  });
}

/** Finds the RPC reply and its placed item, or throws why there is none. */
export function openReply(prefix: Prefix, received: Buffer, room: ReplyRoom): { message: Buffer; placed?: Buffer } {
  if (prefix.type === HeaderType.ERROR) throw transportError(received);
  if (prefix.type > HeaderType.NOMSG) throw malformedXdr(`a reply has the transport type ${prefix.type}`);
  const { reads, writes, reply, inline } = readChunkLists(received);
  if (reads.length > 0 || writes.length > 1) throw malformedXdr('a reply has chunks that its call did not offer');
  const long = usedPart(reply, room.reply);
  if ((prefix.type === HeaderType.NOMSG) !== (long !== undefined)) {
    throw malformedXdr('a reply must come either inline or in the reply chunk');
  }
  const message = long ?? inline;
  if (message.length < 4 || message.readUInt32BE() !== prefix.xid) throw malformedXdr('its two XIDs differ');
  // Older servers count the item's padding, which they do not write.
  const counted = chunkLength(writes[0]);
  const isPadded = room.write !== undefined && counted === room.write.length + padding(room.write.length);
  return { message, placed: isPadded ? room.write : usedPart(writes[0], room.write) };
}
