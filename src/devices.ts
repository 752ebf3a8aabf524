// Lists and opens devices: the one place that knows them all.
import { InlineEngine } from './engine/inline-engine.js';
import { ProviderDevice } from './engine/provider/device.js';
import { describeRoceDevice } from './engine/roce/device-info.js';
import { errorCode, invalidArgument, VerblineError } from './errors.js';
import { interfaceOf, type LinkOptions, notLocalError, openLink, parseLocalAddress } from './link/open-link.js';
import { localAddresses, sourceAddressFor } from './os/interfaces.js';
import { systemRuntime } from './os/runtime.js';
import { noRouteError } from './verbs/explanations.js';
import type { Device, DeviceInfo, DeviceOptions } from './verbs/index.js';
import { IpAddress } from './wire/ip-address.js';

interface OpenEngine {
  readonly engine: InlineEngine;
  readonly info: DeviceInfo;
  readonly linkOptions: string;
}

/** One engine owns an address, so this thread's devices on it share that engine. */
const engines = new Map<string, Promise<OpenEngine>>();

/** A device for each of this machine's addresses, or for the one given. It opens none. */
export async function listDevices({ address }: { address?: string } = {}): Promise<DeviceInfo[]> {
  if (address === undefined)
    return localAddresses().map((local) => describeRoceDevice(parseLocalAddress(local.address)));
  const parsed = parseLocalAddress(address);
  if (interfaceOf(parsed) === undefined) throw notLocalError(parsed);
  return [describeRoceDevice(parsed)];
}

export async function openDevice(options: DeviceOptions = {}): Promise<Device> {
  const { transport = 'roce', pcap, faults, socketBuffer } = options;
  if (transport !== 'roce')
    throw invalidArgument('transport', `transport is ${JSON.stringify(transport)}.`, 'Choose roce.');
  const address = await chooseAddress(options);
  const linkOptions = JSON.stringify({ pcap, faults, socketBuffer });
  // Clients of loopback peers can share one private address.
  const key = address?.toString() ?? (options.peer === undefined ? undefined : `private ${linkOptions}`);
  for (;;) {
    const known = key === undefined ? undefined : engines.get(key);
    const opening = known ?? startEngine(key, address, { pcap, faults, socketBuffer });
    const { engine, info, linkOptions: existing } = await opening;
    if (engine.isClosing) {
      await engine.closed;
    } else if (linkOptions !== '{}' && linkOptions !== existing) {
      throw new VerblineError('RDMA_ADDRESS_IN_USE', {
        problem: `This process already has a device on ${info.address}, with other pcap, faults or socketBuffer options.`,
        nextStep: 'Give the same options, or use another address.',
        facts: { address: info.address },
      });
    } else {
      return new ProviderDevice(engine.attach(), info, systemRuntime);
    }
  }
}

function startEngine(
  key: string | undefined,
  address: IpAddress | undefined,
  options: LinkOptions,
): Promise<OpenEngine> {
  const keys: string[] = [];
  const remember = (name: string): void => {
    keys.push(name);
    engines.set(name, opening);
  };
  const forget = (): void => {
    for (const name of keys) engines.delete(name);
  };
  const opening = openLink(address, options, systemRuntime).then((link) => {
    const info = describeRoceDevice(link.address);
    const engine = new InlineEngine(link, systemRuntime);
    remember(info.address);
    engine.closed.then(forget);
    return { engine, info, linkOptions: JSON.stringify(options) };
  });
  if (key !== undefined) remember(key);
  opening.catch(forget);
  return opening;
}

/** Undefined stands for any free 127.x address. */
async function chooseAddress({ address, peer }: DeviceOptions): Promise<IpAddress | undefined> {
  if (address !== undefined) return parseLocalAddress(address);
  if (peer === undefined) return undefined;
  const target = IpAddress.parse(peer);
  if (target === undefined) throw invalidArgument('peer', `peer is ${JSON.stringify(peer)}.`, 'Give an IP address.');
  // A peer on one of this machine's addresses holds the port there.
  if (target.isV4 && interfaceOf(target) !== undefined) return undefined;
  try {
    return IpAddress.parse(await sourceAddressFor(target.isV4 ? `${target}` : peer));
  } catch (error) {
    throw noRouteError('this machine', peer, errorCode(error));
  }
}
