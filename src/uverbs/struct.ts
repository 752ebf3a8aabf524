// C structures of the kernel's interface, little-endian, with their padding written out as fields.

/** A number is that many raw bytes. */
type FieldType = 'u8' | 'u16' | 'u32' | 'i32' | 'u64' | number | Struct<unknown>;
type ValueOf<F> = F extends 'u64' ? bigint : F extends string ? number : F extends Struct<infer T> ? T : Buffer;
type Some<T> = { [K in keyof T]?: T[K] extends number | bigint | Buffer ? T[K] : Some<T[K]> };

export interface Struct<T> {
  readonly size: number;
  /** `bytes` must hold all of it. Raw fields are views of `bytes`. */
  read(bytes: Buffer, at?: number): T;
  /** Fields that are left out are zero. */
  encode(values: Some<T>): Buffer;
}

export type Fields<S> = S extends Struct<infer T> ? T : never;

const INTEGER_BYTES = { u8: 1, u16: 2, u32: 4, i32: 4, u64: 8 };

function sizeOf(type: FieldType): number {
  return typeof type === 'number' ? type : typeof type === 'string' ? INTEGER_BYTES[type] : type.size;
}

function readField(type: FieldType, bytes: Buffer, at: number): unknown {
  if (typeof type === 'number') return bytes.subarray(at, at + type);
  if (typeof type === 'object') return type.read(bytes, at);
  if (type === 'u64') return bytes.readBigUInt64LE(at);
  return type === 'i32' ? bytes.readInt32LE(at) : bytes.readUIntLE(at, INTEGER_BYTES[type]);
}

function writeField(type: FieldType, value: unknown, bytes: Buffer, at: number): void {
  if (typeof type === 'number') (value as Buffer).copy(bytes, at, 0, type);
  else if (typeof type === 'object') type.encode(value as object).copy(bytes, at);
  else if (type === 'u64') bytes.writeBigUInt64LE(value as bigint, at);
  // The engine holds keys as signed words.
  else bytes.writeUIntLE((value as number) >>> 0, at, INTEGER_BYTES[type]);
}

export function struct<const F extends Record<string, FieldType>>(
  types: F,
): Struct<{ -readonly [K in keyof F]: ValueOf<F[K]> }> {
  let size = 0;
  const fields = Object.entries(types).map(([name, type]) => {
    const offset = size;
    size += sizeOf(type);
    return { name, type, offset };
  });
  return {
    size,
    read(bytes, at = 0) {
      const values: Record<string, unknown> = {};
      for (const { name, type, offset } of fields) values[name] = readField(type, bytes, at + offset);
      return values as never;
    },
    encode(values) {
      const bytes = Buffer.alloc(size);
      for (const { name, type, offset } of fields) {
        if (values[name] !== undefined) writeField(type, values[name], bytes, offset);
      }
      return bytes;
    },
  };
}
