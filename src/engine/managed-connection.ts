import type { VerblineError } from '../errors.js';
import type { Endpoint } from '../verbs/index.js';
import type { EngineQueuePair, QueuePairWatcher } from './queue-pair.js';
import type { Handshake, HandshakeListener, LocalOffer, Offer } from './transport.js';

/** What was agreed. `privateData` is the peer's. */
export interface Agreement extends Offer {
  localPort: number;
  peer: Endpoint;
}

export interface ConnectionListener {
  onEstablished(agreement: Agreement): void;
  onEnded(error: VerblineError | undefined): void;
}

/** Joins a handshake to a QP: takes the QP to RTS, and ends each when the other ends. */
export class ManagedConnection implements HandshakeListener, QueuePairWatcher {
  private depths: Omit<Offer, 'privateData'>;
  private isEnded = false;

  constructor(
    private readonly handshake: Handshake,
    private readonly qp: EngineQueuePair,
    private readonly offer: LocalOffer,
    private readonly listener: ConnectionListener,
  ) {
    this.depths = offer;
    handshake.listener = this;
    qp.watcher = this;
  }

  accept(): void {
    this.bringUp();
    this.handshake.accept({ ...this.offer, ...this.depths });
  }

  close(): void {
    if (this.qp.watcher === this) this.qp.stop(undefined);
  }

  onReply(): void {
    try {
      this.bringUp();
    } catch (error) {
      // Its owner has changed the QP's state meanwhile.
      this.qp.fail(error as VerblineError);
      return;
    }
    this.handshake.confirm();
    this.onEstablished();
  }

  onEstablished(): void {
    const { localPort, peer, peerOffer } = this.handshake;
    this.qp.channel!.watchPeer();
    this.listener.onEstablished({ ...this.depths, localPort, peer, privateData: peerOffer.privateData });
  }

  onFirstPacket(): void {
    this.handshake.noteTraffic();
  }

  onEnded(error: VerblineError | undefined): void {
    if (this.qp.watcher === this) {
      this.qp.watcher = undefined;
      if (error) this.qp.fail(error);
      else this.qp.stop(undefined);
    }
    this.finish(error);
  }

  onStopped(error: VerblineError | undefined): void {
    // An orderly end is reported once the peer has confirmed it, a failure at once.
    if (error) this.finish(error);
    this.handshake.close();
  }

  private bringUp(): void {
    const { peerOffer } = this.handshake;
    this.depths = {
      responderResources: Math.min(this.offer.responderResources, peerOffer.responderResources),
      initiatorDepth: Math.min(this.offer.initiatorDepth, peerOffer.initiatorDepth),
    };
    const { RTR, RTS } = this.handshake.attributes(this.depths);
    this.qp.modify(RTR);
    this.qp.modify(RTS);
  }

  private finish(error: VerblineError | undefined): void {
    if (!this.isEnded) this.listener.onEnded(error);
    this.isEnded = true;
  }
}
