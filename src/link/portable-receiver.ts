// The portable link's receiving thread. Because of it, a caller that only polls, with no event loop, still gets packets.
import { createSocket } from 'node:dgram';
import { type MessagePort, parentPort, workerData } from 'node:worker_threads';

export interface ReceiverSettings {
  address: string;
  port: number;
  type: 'udp4' | 'udp6';
  socketBufferBytes: number;
  /** Takes each `Arrival`. */
  arrivals: MessagePort;
  /** How many more may be posted; the link adds to it as it takes them. */
  room: Int32Array;
}

export type Arrival = [bytes: Uint8Array, address: string, port: number];
export type ReceiverStart = { bufferBytes: number } | { code: string | undefined; message: string };

const { address, port, type, socketBufferBytes, arrivals, room } = workerData as ReceiverSettings;
const started = (result: ReceiverStart): void => parentPort!.postMessage(result);

const socket = createSocket(type);
socket.on('error', ({ code, message }: NodeJS.ErrnoException) => started({ code, message }));
socket.on('message', (bytes, source) => {
  if (Atomics.load(room, 0) <= 0) return;
  Atomics.sub(room, 0, 1);
  arrivals.postMessage([new Uint8Array(bytes), source.address, source.port] satisfies Arrival);
  Atomics.notify(room, 0);
});
socket.bind({ address, port, exclusive: true }, () => {
  // Linux caps a size that is too large; other systems refuse it.
  for (let bytes = socketBufferBytes; bytes >= 4096; bytes >>= 1) {
    try {
      socket.setRecvBufferSize(bytes);
      break;
    } catch {}
  }
  started({ bufferBytes: socket.getRecvBufferSize() });
});
