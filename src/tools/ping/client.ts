import { VerblineError } from '../../errors.js';
import type { Device, Endpoint } from '../../verbs/index.js';
import { Channel } from '../channel.js';
import { advertise, Exchange, QUEUES, textOf, writeText } from './protocol.js';

export interface PingClientOptions {
  server: Endpoint;
  /** 0 goes on until the signal aborts. */
  count: number;
  size: number;
  validate: boolean;
  onText?: (text: Buffer) => void;
  signal: AbortSignal;
}

export function pingServer(
  device: Device,
  { server, count, size, validate, onText, signal }: PingClientOptions,
): Promise<{ completed: number; seconds: number }> {
  return Channel.with(device, { ...QUEUES, signal }, async (channel) => {
    const source = await channel.memory(size, { remoteRead: true });
    const sink = await channel.memory(size, { localWrite: true, remoteWrite: true });
    const exchange = await Exchange.over(channel);
    await channel.connect({ ...server, responderResources: 1, initiatorDepth: 1 });

    const started = device.runtime.now();
    let completed = 0;
    try {
      for (; count === 0 || completed < count; completed++) {
        writeText(source.bytes, completed);
        for (const region of [source, sink]) {
          await exchange.send(advertise(region));
          await exchange.receive();
        }
        if (validate && !sink.bytes.equals(source.bytes)) throw mismatch(completed, source.bytes, sink.bytes);
        onText?.(textOf(sink.bytes));
      }
    } catch (error) {
      if (count !== 0 || error !== signal.reason) throw error;
    }
    return { completed, seconds: (device.runtime.now() - started) / 1000 };
  });
}

function mismatch(round: number, sent: Buffer, returned: Buffer): VerblineError {
  const offset = sent.findIndex((byte, index) => byte !== returned[index]);
  return new VerblineError('DATA_MISMATCH', {
    problem: `Ping ${round} came back changed, from byte ${offset} on.`,
    nextStep: 'Run it again with --pcap, and compare the read response with the write that follows it.',
    facts: { round, offset },
  });
}
