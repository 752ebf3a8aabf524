import { type Command, InvalidArgumentError, Option } from 'commander';
import { invalidArgument } from '../errors.js';
import type { DeviceOptions, Transport } from '../verbs/index.js';

/** The flags of every command that moves data. */
export interface TransportFlags {
  transport?: Transport | 'tcp';
  address?: string;
  engine?: DeviceOptions['engine'];
  pcap?: string;
  faults?: string;
  socketBuffer?: number;
  json?: boolean;
}

/** A parser for a whole number in a range. */
export function integer(min: number, max: number): (text: string) => number {
  return (text) => {
    const value = /^\d+$/.test(text) ? Number(text) : Number.NaN;
    if (!(value >= min && value <= max)) throw new InvalidArgumentError(`Give a whole number from ${min} to ${max}.`);
    return value;
  };
}

/** A parser for a number of bytes in a range, which may end in K, M or G (powers of 1024). */
export function byteSize(min: number, max: number): (text: string) => number {
  return (text) => {
    const [, digits, unit = ''] = /^(\d+)(?:([kmg])(?:i?b)?)?$/i.exec(text) ?? [];
    const value = Number(digits) * 1024 ** (unit === '' ? 0 : 'kmg'.indexOf(unit.toLowerCase()) + 1);
    if (!(value >= min && value <= max)) {
      throw new InvalidArgumentError(`Give a number of bytes from ${min} to ${max}, such as 4096 or 64K.`);
    }
    return value;
  };
}

export const portNumber = integer(0, 0xffff);

export function addJsonOption(command: Command): Command {
  return command.option('--json', 'print one JSON document on stdout');
}

export function addTransportOptions(command: Command, { tcp = false }: { tcp?: boolean } = {}): Command {
  const transports = tcp ? ['roce', 'tcp'] : ['roce'];
  return addJsonOption(command)
    .addOption(new Option('--transport <name>', 'what carries the data').choices(transports))
    .option('--address <ip>', 'the local IP address')
    .addOption(
      new Option('--engine <placement>', 'run RoCE in this process, or in one that programs share').choices([
        'inline',
        'shared',
      ]),
    )
    .option('--pcap <file>', 'write the RoCE packets to a capture file')
    .option('--faults <spec>', 'disturb the packets, as in drop=0.01,reorder=0.02,delay=2ms,seed=7')
    .option('--socket-buffer <bytes>', "the size to ask for RoCE's socket buffers", byteSize(4096, 2 ** 30));
}

export function addExample(command: Command, ...lines: string[]): Command {
  return command.addHelpText('after', `\nExample:\n${lines.map((line) => `  ${line}`).join('\n')}`);
}

/** The device options among the flags. With `--transport tcp` only the address applies, and the others are refused. */
export function deviceOptions({
  transport,
  address,
  engine,
  pcap,
  faults,
  socketBuffer,
}: TransportFlags): DeviceOptions {
  if (transport !== 'tcp') return { transport, address, engine, pcap, faults, socketBuffer };
  for (const [flag, value] of Object.entries({
    '--engine': engine,
    '--pcap': pcap,
    '--faults': faults,
    '--socket-buffer': socketBuffer,
  })) {
    if (value !== undefined) {
      throw invalidArgument(flag, `${flag} does not apply to TCP.`, 'Leave it out, or use --transport roce.');
    }
  }
  return { address };
}
