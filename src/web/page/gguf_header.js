// Finds where a GGUF file's header ends, so that none of its weights is sent. The server reads the header.

/** By the type of a value. A string and an array have lengths of their own. */
const VALUE_BYTES = [1, 1, 2, 2, 4, 4, 4, 1, null, null, 8, 8, 8];
const [STRING, ARRAY] = [8, 9];
/** Of a file that makes no sense, this much past the fault is enough for the server to say what it is. */
const EVIDENCE_BYTES = 1024;

/** Reading past the end throws RangeError, and leaves `position` where it was. */
class Cursor {
  constructor(buffer) {
    this.view = new DataView(buffer);
    this.position = 0;
    this.isLittle = true;
    this.hasShortLengths = false;
  }

  skip(count) {
    if (this.position + count > this.view.byteLength) {
      throw new RangeError("the bytes end here");
    }
    this.position += count;
    return this.position - count;
  }

  word() {
    return this.view.getUint32(this.skip(4), this.isLittle);
  }

  length() {
    return this.hasShortLengths ? this.word() : Number(this.view.getBigUint64(this.skip(8), this.isLittle));
  }

  skipValues(type, count) {
    if (type === STRING) {
      for (let index = 0; index < count; index++) {
        this.skip(this.length());
      }
    } else if (VALUE_BYTES[type]) {
      this.skip(count * VALUE_BYTES[type]);
    } else {
      throw new TypeError("there is no such type");
    }
  }

  skipHeader() {
    if (![0x46554747, 0x47475546].includes(this.word())) {
      throw new TypeError("it is not GGUF");
    }
    const version = this.word();
    this.isLittle = (version & 0xffff) !== 0;
    this.hasShortLengths = version === (this.isLittle ? 1 : 1 << 24);
    const [tensors, keys] = [this.length(), this.length()];
    for (let key = 0; key < keys; key++) {
      this.skipValues(STRING, 1);
      const type = this.word();
      this.skipValues(type === ARRAY ? this.word() : type, type === ARRAY ? this.length() : 1);
    }
    for (let tensor = 0; tensor < tensors; tensor++) {
      this.skipValues(STRING, 1);
      // Its dimensions, type and offset.
      this.skip(this.word() * (this.hasShortLengths ? 4 : 8) + 4 + 8);
    }
  }
}

export async function headerLength(file, mostBytes) {
  for (let readBytes = 2 ** 20; ; readBytes *= 4) {
    const cursor = new Cursor(await file.slice(0, readBytes).arrayBuffer());
    try {
      cursor.skipHeader();
      return cursor.position;
    } catch (error) {
      if (!(error instanceof RangeError) || readBytes >= Math.min(file.size, mostBytes)) {
        return Math.min(cursor.position + EVIDENCE_BYTES, file.size);
      }
    }
  }
}
