import { VerblineError } from '../../errors.js';
import type {
  Association,
  ConnectionManager,
  ConnectOptions,
  ConnectRequest,
  Endpoint,
  QueuePair,
  RequestListener,
} from '../../verbs/index.js';
import type { Agreement } from '../managed-connection.js';
import type { Notice } from '../notices.js';
import { ProviderQueuePair } from './queue-pair.js';
import { EngineResource, type Owner, own } from './resource.js';

class ProviderListener extends EngineResource implements RequestListener {
  constructor(
    owner: Owner,
    readonly address: string,
    readonly port: number,
    protected readonly destroy: () => Promise<void>,
  ) {
    super(owner, 'listener');
  }
}

class ProviderAssociation extends EngineResource implements Association {
  readonly local: Endpoint;
  readonly peer: Endpoint;
  readonly privateData: Buffer;
  readonly responderResources: number;
  readonly initiatorDepth: number;

  constructor(
    owner: Owner,
    private readonly handle: number,
    address: string,
    agreement: Agreement,
    readonly ended: Promise<VerblineError | undefined>,
  ) {
    super(owner, 'connection');
    this.local = { address, port: agreement.localPort };
    this.peer = agreement.peer;
    this.privateData = agreement.privateData;
    this.responderResources = agreement.responderResources;
    this.initiatorDepth = agreement.initiatorDepth;
  }

  protected async destroy(): Promise<void> {
    await this.owner.client.call('disconnect', this.handle);
    await this.ended;
  }
}

interface ConnectionWaiter {
  onEstablished(agreement: Agreement): void;
  onEnded(error: VerblineError | undefined): void;
}

function abandonedError(): VerblineError {
  return new VerblineError('RDMA_CONNECT_ABANDONED', {
    problem:
      'The connection ended before it was established: its QP or device was closed, or the peer disconnected at once.',
    nextStep: 'Keep both open until it is established, and connect again.',
  });
}

/** A device's listeners and connections. */
export class ProviderConnections implements ConnectionManager {
  private readonly listeners = new Map<number, (request: ConnectRequest) => void>();
  private readonly connections = new Map<number, ConnectionWaiter>();
  private lastHandle = 0;

  constructor(
    private readonly owner: Owner,
    private readonly address: string,
  ) {}

  async listen(
    { port, backlog }: { port: number; backlog?: number },
    onRequest: (request: ConnectRequest) => void,
  ): Promise<RequestListener> {
    const { client } = this.owner;
    const handle = ++this.lastHandle;
    this.listeners.set(handle, onRequest);
    try {
      const boundPort = await client.call('listen', handle, port, backlog);
      return new ProviderListener(this.owner, this.address, boundPort, () => {
        this.listeners.delete(handle);
        return client.call('closeListener', handle);
      });
    } catch (error) {
      this.listeners.delete(handle);
      throw error;
    }
  }

  connect(queuePair: QueuePair, { signal, ...options }: ConnectOptions): Promise<Association> {
    return this.establish(queuePair, signal, (handle, qpNumber) =>
      this.owner.client.call('connect', handle, qpNumber, options),
    );
  }

  onNotice(notice: Extract<Notice, { kind: 'request' | 'established' | 'ended' }>): void {
    if (notice.kind === 'request') queueMicrotask(() => this.deliverRequest(notice));
    else if (notice.kind === 'established') this.connections.get(notice.connection)?.onEstablished(notice.agreement);
    else this.connections.get(notice.connection)?.onEnded(notice.error);
  }

  endAll(error: VerblineError | undefined): void {
    this.listeners.clear();
    for (const connection of this.connections.values()) connection.onEnded(error);
  }

  private deliverRequest({ listener, request, peer, offer }: Extract<Notice, { kind: 'request' }>): void {
    const { client } = this.owner;
    const reject = async (privateData?: Uint8Array): Promise<void> => {
      if (!this.owner.isClosed) await client.call('reject', request, privateData);
    };
    const onRequest = this.listeners.get(listener) ?? (() => void reject());
    onRequest({
      peer,
      ...offer,
      accept: (queuePair, parameters = {}) =>
        this.establish(queuePair, undefined, (handle, qpNumber) =>
          client.call('accept', handle, request, qpNumber, parameters),
        ),
      reject,
    });
  }

  private async establish(
    queuePair: QueuePair,
    signal: AbortSignal | undefined,
    start: (handle: number, qpNumber: number) => Promise<void>,
  ): Promise<Association> {
    signal?.throwIfAborted();
    const { number } = own(this.owner, 'queuePair', queuePair, ProviderQueuePair);
    const handle = ++this.lastHandle;
    const abort = (): void => void this.owner.client.call('disconnect', handle);
    signal?.addEventListener('abort', abort);
    try {
      return await new Promise<Association>((resolve, reject) => {
        const ended: Promise<VerblineError | undefined> = new Promise((end) => {
          this.connections.set(handle, {
            onEstablished: (agreement) =>
              resolve(new ProviderAssociation(this.owner, handle, this.address, agreement, ended)),
            onEnded: (error) => {
              this.connections.delete(handle);
              reject(signal?.aborted ? signal.reason : (error ?? abandonedError()));
              end(error);
            },
          });
        });
        start(handle, number).catch((error: VerblineError) => this.connections.get(handle)?.onEnded(error));
      });
    } finally {
      signal?.removeEventListener('abort', abort);
    }
  }
}
