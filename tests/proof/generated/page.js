// Does what `plan` says. in_process/page.py is its model, so change the two together.
document.body.innerHTML = `<input style="position: fixed; inset: 0; width: 100%; height: 100%">`
if (plan.send == "frame") document.body.insertAdjacentHTML("beforeend", `<iframe name="frame" hidden></iframe>`)
const field = document.querySelector("input")
const pause = ms => new Promise(go => setTimeout(go, ms))
const post = (url, body, headers) => fetch(url, {method: "POST", body: new URLSearchParams(body), headers})
let calls = 0
const firstBody = plan.body
const nextBody = () => plan.body = firstBody + (plan.counts_calls ? `&id=${++calls}` : "")
const succeeds = ({url, body, headers}) =>
  post(url, body, headers).then(async answer => answer.ok && !(await answer.text()).includes("error"), () => false)

function noise(at) {
  if (!plan.noise || plan.noise_at != at) return
  if (plan.noise_by == "beacon") navigator.sendBeacon(plan.noise, new URLSearchParams("seen=1"))
  else post(plan.noise, "seen=1").catch(() => {})
}

function submit(target) {
  const form = Object.assign(document.createElement("form"), {method: "post", action: plan.url, target})
  for (const [name, value] of new URLSearchParams(plan.body))
    form.append(Object.assign(document.createElement("input"), {type: "hidden", name, value}))
  document.body.appendChild(form).submit()
}

const beacon = () => navigator.sendBeacon(plan.url, new URLSearchParams(plan.body))
const source = `const post = ${post}, succeeds = ${succeeds}
  onmessage = async ({data}) => postMessage(await succeeds(data)); postMessage("started")`
const worker = plan.send == "worker" && new Worker(URL.createObjectURL(new Blob([source])))
const hearWorker = () => new Promise(tell => worker.onmessage = ({data}) => tell(data))
const senders = {
  form: () => submit("_self"),
  frame: () => submit("frame"),
  beacon,
  worker: () => (worker.postMessage(plan), hearWorker()),
}

async function order() {
  noise("click")
  if (plan.send == "leaving") return window.onpagehide = beacon
  if (plan.delay_ms) await pause(plan.delay_ms)
  if (plan.first) await post(plan.first, "card=4242")
  const send = () => (nextBody(), senders[plan.send] ?? (() => succeeds(plan)))()
  if (!(await send()) && plan.retries) await pause(plan.retry_ms).then(send)
}

async function start() {
  field[["autosave", "leaving"].includes(plan.send) ? "oninput" : "onclick"] = order
  field.focus()
  noise("load")
  setInterval(noise, plan.interval_ms, "intervals")
  if (worker) await hearWorker()
  if (plan.send == "outbox") {
    const workers = navigator.serviceWorker
    if (!workers.controller)
      await new Promise((claimed, failed) => {
        workers.oncontrollerchange = claimed
        workers.register("/outbox.js").then(({active}) => active?.postMessage("claim"), failed)
      })
    workers.controller.postMessage("replay")
  }
  return plan.orders
}

window.ready = start()
