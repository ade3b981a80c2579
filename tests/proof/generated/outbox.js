// A service worker that keeps an order which failed, and sends it again whenever a page loads.
const database = new Promise(opened => {
  const opening = indexedDB.open("outbox")
  opening.onupgradeneeded = () => opening.result.createObjectStore("orders", {autoIncrement: true, keyPath: "id"})
  opening.onsuccess = () => opened(opening.result)
})

async function stored(use) {
  const transaction = (await database).transaction("orders", "readwrite")
  const request = use(transaction.objectStore("orders"))
  await new Promise(done => transaction.oncomplete = done)
  return request.result
}

const send = ({url, headers, body}) =>
  fetch(url, {method: "POST", headers, body}).then(answer => answer.status < 500 && answer, () => false)

async function sendOrKeep(request) {
  const order = {url: request.url, headers: [...request.headers], body: await request.text()}
  const answer = await send(order)
  if (!answer) await stored(orders => orders.add(order))
  return answer || new Response("Kept for later", {status: 202})
}

async function replay() {
  for (const order of await stored(orders => orders.getAll()))
    if (await send(order)) await stored(orders => orders.delete(order.id))
}

let replaying
onactivate = event => event.waitUntil(clients.claim())
onmessage = event =>
  event.waitUntil(event.data == "claim" ? clients.claim() : replaying ??= replay().finally(() => replaying = null))
onfetch = event => {
  if (event.request.method == "POST" && event.request.url.includes("/api/")) event.respondWith(sendOrKeep(event.request))
}
