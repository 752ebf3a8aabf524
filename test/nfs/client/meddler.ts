// Stands between a client and our server on TCP, and makes the server misbehave as real ones do.
import { once } from 'node:events';
import { connect, createServer, type Socket } from 'node:net';
import { NfsProcedure } from '#dist/nfs/protocol/index.js';
import { XdrWriter } from '#dist/rpc/index.js';
import type { Scope } from '../../helpers/cli.ts';
import type { Server } from './fixture.ts';

export interface Exchange {
  readonly procedure: string;
  /** The call's arguments, which may be changed in place. */
  readonly args: Buffer;
  /** Sends the call under a new XID, so that no duplicate cache knows it. Gives the results, from their status on. */
  forward(): Promise<Buffer>;
  /** Ends the client's connection. */
  hangUp(): void;
}

/** Gives the results to send, or nothing for no reply. */
export type Meddle = (exchange: Exchange) => Promise<Buffer | undefined> | Buffer | undefined;

const LAST_FRAGMENT = 0x8000_0000;
const REPLY_HEADER_BYTES = 24;

function onRecords(socket: Socket, handle: (record: Buffer) => void): void {
  let pending = Buffer.alloc(0);
  socket.setNoDelay().on('error', () => {});
  socket.on('data', (chunk) => {
    pending = Buffer.concat([pending, chunk]);
    while (pending.length >= 4) {
      const end = 4 + pending.readUInt32BE() - LAST_FRAGMENT;
      if (pending.length < end) return;
      handle(pending.subarray(4, end));
      pending = pending.subarray(end);
    }
  });
}

export const words = (...values: number[]): Buffer =>
  values.reduce((writer, value) => writer.uint32(value), new XdrWriter()).toBuffer();

const framed = (record: Buffer) => Buffer.concat([words(LAST_FRAGMENT + record.length), record]);

/** Where the arguments go on after their first handle. */
export const pastHandle = (args: Buffer): number => 4 + Math.ceil(args.readUInt32BE() / 4) * 4;

/** Returns the URL that leads through the meddler to the server's folder. */
export async function startMeddler(scope: Scope, server: Server, meddle: Meddle): Promise<string> {
  const upstream = connect(server.ports.tcp, server.address);
  const sockets = [upstream];
  const waiting = new Map<number, (results: Buffer) => void>();
  onRecords(upstream, (reply) => waiting.get(reply.readUInt32BE())!(reply.subarray(REPLY_HEADER_BYTES)));
  const listener = createServer((socket) => {
    sockets.push(socket);
    onRecords(socket, async (call) => {
      const xid = call.readUInt32BE();
      const results = await meddle({
        procedure: Object.keys(NfsProcedure)[call.readUInt32BE(20)]!,
        args: call.subarray(32 + call.readUInt32BE(28) + 8),
        forward: () =>
          new Promise((resolve) => {
            call.writeUInt32BE(waiting.size);
            waiting.set(waiting.size, resolve);
            upstream.write(framed(call));
          }),
        hangUp: () => void socket.destroy(),
      });
      if (results) socket.write(framed(Buffer.concat([words(xid, 1, 0, 0, 0, 0), results])));
    });
  });
  await once(listener.listen(0, server.address), 'listening');
  scope.after(() => {
    for (const socket of sockets) socket.destroy();
    listener.close();
  });
  return `nfs://${server.address}:${listener.address().port}${server.folder}`;
}
