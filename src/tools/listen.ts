import { EventEmitter, on } from 'node:events';
import { onDeviceFailure } from '../connection/device-failure.js';
import type { ConnectRequest, Device, Endpoint } from '../verbs/index.js';

export interface ListenOptions {
  port: number;
  onListening(endpoint: Endpoint): void;
  signal: AbortSignal;
}

/** The connection requests to a port, until the signal aborts or the device fails. Leaving the loop closes the listener. */
export async function* connectRequests(
  device: Device,
  { port, onListening, signal }: ListenOptions,
): AsyncGenerator<ConnectRequest> {
  const arrivals = new EventEmitter();
  const requests = on(arrivals, 'request', { signal });
  const listener = await device.listen({ port }, (request) => {
    if (!arrivals.emit('request', request)) void request.reject();
  });
  const watch = onDeviceFailure(device, (error) => arrivals.emit('error', error));
  try {
    onListening({ address: listener.address, port: listener.port });
    for await (const [request] of requests) yield request;
  } catch (error) {
    if (!signal.aborted) throw error;
  } finally {
    await watch.close();
    await listener.close();
  }
}
