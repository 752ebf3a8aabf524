import { createSocket } from 'node:dgram';
import { once } from 'node:events';
import { openDevice } from 'verbline/verbs';
import { Datagram } from '#dist/wire/datagram.js';
import { sealIcrc } from '#dist/wire/icrc.js';
import { IpAddress } from '#dist/wire/ip-address.js';
import { packetBytes, RoceHeaders, readHeaders, writeHeaders } from '#dist/wire/roce.js';
import { bringUp, eventually, side } from '../verbs/helpers.ts';

/** A QP of ours, connected to a plain UDP socket that sends just the packets that a test gives it. */
export async function scriptedPeer(t, settings = {}, type = 'RC') {
  const spare = await openDevice();
  await spare.close();
  const socket = createSocket({ type: 'udp4', recvBufferSize: 1 << 20 }).bind(4791, spare.info.address);
  await once(socket, 'listening');
  t.after(() => socket.close());
  const ours = await side(t, { bytes: 1 << 20, queuePair: { type } });
  if (type !== 'UD') await bringUp(ours.qp, spare.info.address, 17, { psn: 100, ...settings });

  const packets = [];
  socket.on('message', (bytes) => {
    const headers = new RoceHeaders();
    readHeaders(new DataView(bytes.buffer, bytes.byteOffset), 0, bytes.length, headers);
    packets.push({
      ...headers,
      payload: bytes.subarray(headers.payloadStart, headers.payloadStart + headers.payloadBytes),
    });
  });
  const sendRaw = (bytes) => socket.send(bytes, 4791, ours.device.info.address);
  const seal = (bytes) => {
    sealIcrc(
      Datagram.of(bytes, IpAddress.parse(ours.device.info.address), 0),
      IpAddress.parse(spare.info.address),
      4791,
    );
    return bytes;
  };
  const build = (fields, payload = Buffer.alloc(0)) => {
    const headers = Object.assign(
      new RoceHeaders(),
      { destinationQp: ours.qp.number, ackRequest: true, syndrome: 0x1f },
      fields,
    );
    const bytes = Buffer.alloc(packetBytes(headers.opcode, payload.length));
    payload.copy(bytes, writeHeaders(new DataView(bytes.buffer), 0, headers, payload.length));
    return seal(bytes);
  };
  const expect = async (count) => {
    await eventually(() => packets.length >= count);
    return packets.splice(0, count);
  };
  /** The RETH fields for a range of our region. */
  const range = (offset, messageBytes) => {
    const address = ours.region.address + BigInt(offset);
    return {
      addressHigh: Number(address >> 32n),
      addressLow: Number(BigInt.asIntN(32, address)),
      remoteKey: ours.region.remoteKey,
      messageBytes,
    };
  };
  return {
    ours,
    address: spare.info.address,
    packets,
    seal,
    build,
    sendRaw,
    send: (fields, payload) => sendRaw(build(fields, payload)),
    expect,
    range,
  };
}
