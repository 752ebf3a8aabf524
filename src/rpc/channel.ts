// What a client asks of a transport.
import type { Endpoint, Runtime } from '../verbs/index.js';
import type { BufferPool } from './buffer-pool.js';
import type { XdrMessage } from './xdr.js';

export interface OutgoingCall {
  readonly xid: number;
  readonly message: XdrMessage;
  /** Without an item that goes to `receiveInto`. */
  readonly maxReplyBytes: number;
  readonly receiveInto: Buffer | undefined;
}

/** None of these is called during `trySend`. */
export interface ChannelEvents {
  /** `placed` is the item that came apart from `message`. Both are valid only during this call. */
  onReply(xid: number, message: Buffer, placed?: Buffer): void;
  onRefusal(xid: number, error: Error): void;
  /** `trySend` is worth trying again. */
  onRoom(): void;
  /** With no error if the server closed the connection in order. */
  onEnd(error: Error | undefined): void;
}

/** One connection. */
export interface Channel {
  /** False means that there is no room now. */
  trySend(call: OutgoingCall): boolean;
  close(): Promise<void>;
}

export interface ClientTransport {
  readonly peer: Endpoint;
  /** The server, for messages. */
  readonly name: string;
  readonly runtime: Runtime;
  /** For `RpcClient.allocate`. */
  readonly pool: BufferPool;
  connect(events: ChannelEvents, signal: AbortSignal): Promise<Channel>;
  /** Called once every channel has closed. */
  close(): Promise<void>;
}
