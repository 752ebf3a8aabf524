export { authError } from './message.js';
export { lookUpPort, registerWithRpcbind } from './portmap/client.js';
export { type Mapping, PORTMAP_PORT } from './portmap/protocol.js';
export { portmapperPrograms } from './portmap/server.js';
export { connectRdma } from './rdma/client.js';
export { createRpcServer } from './server.js';
export { connectTcp, type TcpClientOptions } from './tcp/client.js';
export * from './types.js';
export { MAX_ENCODED_BYTES, MAX_PLACED_BYTES, malformedXdr, type XdrMessage, XdrReader, XdrWriter } from './xdr.js';
