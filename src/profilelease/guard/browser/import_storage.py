"""Writing what an exported login has in IndexedDB and in an origin's private files, from a page of that origin."""

import json

from profilelease.core.parsers.cookie_files import Stored
from profilelease.guard.cdp_pipe import Pipe

# Playwright encodes a value that JSON cannot hold. It has written collections both as {a: […]} and as ["a", …].
_DECODE = """
const bytes = text => Uint8Array.from(atob(text), letter => letter.charCodeAt(0))
const ARRAYS = {
    i8: Int8Array, ui8: Uint8Array, ui8c: Uint8ClampedArray, i16: Int16Array, ui16: Uint16Array, i32: Int32Array,
    ui32: Uint32Array, f32: Float32Array, f64: Float64Array, bi64: BigInt64Array, bui64: BigUint64Array,
}
const SIMPLE = {
    v: word => word === 'null' ? null : word === 'undefined' ? undefined : Number(word),
    d: text => new Date(text ?? NaN),
    bi: BigInt,
    r: ({p, f}) => new RegExp(p, f),
    e: ({n, m, s}) => Object.assign(new Error(m), {name: n, stack: s}),
    ta: ({b, k}) => new ARRAYS[k](bytes(b).buffer),
    ab: ({b}) => bytes(b).buffer,
}
const COLLECTIONS = {  // how to make one, how many parts an entry has, and how to add it
    a: [Array, 1, (array, item) => array.push(item)],
    s: [Set, 1, (set, item) => set.add(item)],
    m: [Map, 2, (map, key, value) => map.set(key, value)],
    o: [Object, 2, (object, key, value) => Object.defineProperty(object, key, {value, enumerable: true})],
}
const decode = (encoded, seen = []) => {
    if (encoded === null || typeof encoded !== 'object') return encoded
    const listed = Array.isArray(encoded)
    const tag = listed ? encoded[0] : Object.keys(encoded).find(key => key !== 'id')
    if (tag === 'ref') return seen[encoded.ref - 1]
    if (!(tag in COLLECTIONS)) return SIMPLE[tag](encoded[tag])
    const [Kind, width, add] = COLLECTIONS[tag], whole = new Kind()
    const parts = listed ? encoded.slice(1) : encoded[tag].flatMap(part => width === 2 ? [part.k, part.v] : [part])
    seen[(encoded.id ?? seen.length + 1) - 1] = whole
    for (let at = 0; at < parts.length; at += width)
        add(whole, ...parts.slice(at, at + width).map(part => decode(part, seen)))
    return whole
}
"""
# All in the one transaction that makes the database, so it is there whole or not at all.
_DATABASE = """
const part = (record, name) => name in record ? record[name] : decode(record[`${name}Encoded`])
await new Promise((done, failed) => {
    const opening = indexedDB.open(saved.name, saved.version)
    opening.onupgradeneeded = () => {
        for (const {name, keyPath, keyPathArray, autoIncrement, indexes, records} of saved.stores) {
            const store = opening.result.createObjectStore(name, {keyPath: keyPathArray ?? keyPath, autoIncrement})
            for (const index of indexes ?? []) store.createIndex(index.name, index.keyPathArray ?? index.keyPath, index)
            for (const record of records ?? []) store.add(part(record, 'value'), part(record, 'key'))
        }
        opening.onsuccess = () => done(opening.result.close())
    }
    opening.onerror = opening.onsuccess = failed  // without an upgrade, the file has named it twice
})
"""
_FILE = """
const names = saved.path.split('/'), last = saved.type === 'file' && names.pop()
let folder = await navigator.storage.getDirectory()
for (const name of names) folder = await folder.getDirectoryHandle(name, {create: true})
if (last) {
    const content = bytes(saved.base64)
    const file = await (await folder.getFileHandle(last, {create: true})).createWritable()
    await file.write(content)
    await file.close()
}
"""
_SCRIPTS = {"database": _DATABASE, "file": _FILE}


async def write(pipe: Pipe, session: str, origin: str, stored: Stored) -> bool:
    """Returns whether the browser took it. It may have turned http into https, which is another origin."""
    script = f"""(async (origin, saved) => {{
        if (location.origin !== origin) return false
        {_DECODE}{_SCRIPTS[stored.kind]}
        return true
    }})({json.dumps(origin)}, JSON.parse({json.dumps(stored.json)}))"""
    reply = await pipe.call("Runtime.evaluate", {"expression": script, "awaitPromise": True}, session=session)
    return reply["result"].get("value") is True
