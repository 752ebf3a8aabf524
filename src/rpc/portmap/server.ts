import type { Procedure, Program, ServerCall } from '../types.js';
import {
  IP_PROTOCOLS,
  type Mapping,
  PORTMAP_PROGRAM,
  PortmapProcedure,
  readAddressEntry,
  readPortEntry,
  toAddressEntry,
  writeAddressEntry,
  writePortEntry,
} from './protocol.js';

const VERSIONS = [4, 3, 2];

/** A portmapper that tells of `mappings` and of itself. Other programs cannot register with it. */
export function portmapperPrograms(mappings: readonly Mapping[]): Program[] {
  const all = ({ local }: ServerCall): Mapping[] => [
    ...(['tcp', 'udp'] as const).flatMap((protocol) =>
      VERSIONS.map((version) => ({ program: PORTMAP_PROGRAM, version, protocol, port: local.port })),
    ),
    ...mappings,
  ];
  const ports = (call: ServerCall) =>
    all(call).map((entry) => ({ ...entry, ipProtocol: IP_PROTOCOLS[entry.protocol] }));
  const addresses = (call: ServerCall) => all(call).map((entry) => toAddressEntry(entry, call.local.address));

  // Another version will do, as with rpcbind: the program itself then tells the client which versions it has.
  const getPort: Procedure = (call) => {
    const { program, version, ipProtocol } = readPortEntry(call.args);
    const found = ports(call).filter((entry) => entry.program === program && entry.ipProtocol === ipProtocol);
    call.results.uint32((found.find((entry) => entry.version === version) ?? found[0])?.port ?? 0);
  };
  const getAddress: Procedure = (call) => {
    const { program, version, netid } = readAddressEntry(call.args);
    const wanted = netid || (call.local.address.includes(':') ? `${call.transport}6` : call.transport);
    const found = addresses(call).filter((entry) => entry.program === program && entry.netid === wanted);
    const otherVersion = call.procedure === PortmapProcedure.GET ? found[0] : undefined;
    call.results.string((found.find((entry) => entry.version === version) ?? otherVersion)?.universalAddress ?? '');
  };
  const decline: Procedure = (call) => call.results.bool(false);

  const version2: Program['procedures'] = {
    [PortmapProcedure.SET]: decline,
    [PortmapProcedure.UNSET]: decline,
    [PortmapProcedure.GET]: getPort,
    [PortmapProcedure.DUMP]: (call) => call.results.list(ports(call), writePortEntry),
  };
  const version3: Program['procedures'] = {
    ...version2,
    [PortmapProcedure.GET]: getAddress,
    [PortmapProcedure.DUMP]: (call) => call.results.list(addresses(call), writeAddressEntry),
  };
  return [
    { program: PORTMAP_PROGRAM, version: 2, procedures: version2 },
    { program: PORTMAP_PROGRAM, version: 3, procedures: version3 },
    { program: PORTMAP_PROGRAM, version: 4, procedures: { ...version3, [PortmapProcedure.GETVERSADDR]: getAddress } },
  ];
}
