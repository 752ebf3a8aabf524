import { openDevice } from '../devices.js';
import { linkKind } from '../link/open-link.js';
import type { Device, DeviceOptions } from '../verbs/index.js';
import { EngineHost } from './host.js';

/**
 * For a long-lived server. If its address is free, the engine runs inline, for speed, and this user's later programs join
 * it until the device is closed. Otherwise the server joins the engine that is there.
 */
export async function openHostingDevice(options: DeviceOptions = {}): Promise<Device> {
  const { address, engine } = options;
  const mayHost = address !== undefined && engine === undefined && linkKind() === 'batched';
  const host = mayHost ? await EngineHost.open(address, options) : undefined;
  if (host === undefined) return openDevice(options);
  const device = await openDevice(options).catch(async (error: unknown) => {
    await host.close();
    throw error;
  });
  const closeDevice = device.close.bind(device);
  device.close = () => closeDevice().finally(() => host.close());
  return device;
}
