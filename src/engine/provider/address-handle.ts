import type { AddressHandle } from '../../verbs/index.js';
import { EngineResource, type Owner } from './resource.js';

export class ProviderAddressHandle extends EngineResource implements AddressHandle {
  constructor(
    owner: Owner,
    readonly number: number,
    readonly address: string,
    readonly isMulticast: boolean,
  ) {
    super(owner, 'address handle');
  }

  protected destroy(): Promise<void> {
    return this.owner.client.call('destroyAddressHandle', this.number);
  }
}
