// The form that asks for the server's key. Its button says all that it will do.

const $ = (id) => document.getElementById(id);

/** `onAccepted` is told whether to speak. */
export function setUpKey(api, onAccepted) {
  let speaks = false;
  let undone = ""; // what the refusal kept from happening

  function offerSpeech(wanted) {
    speaks = wanted;
    $("use-key").textContent = speaks ? "Use this key and speak" : "Use this key";
  }

  function ask(message, thenSpeak, notDone) {
    offerSpeech(thenSpeak);
    undone = notDone;
    $("key-error").textContent = `${message} ${undone}`.trim();
    $("key-form").hidden = false;
    $("key").focus({ preventScroll: true });
    $("key").select();
    $("key-form").scrollIntoView({ block: "nearest" });
  }

  $("key-form").onsubmit = async (event) => {
    event.preventDefault();
    try {
      await api.useKey($("key").value.trim());
    } catch (error) {
      return ask(error.message, speaks, undone);
    }
    const wanted = speaks;
    offerSpeech(false);
    $("key-form").hidden = true;
    $("speak").focus();
    onAccepted(wanted);
  };
  const forgetSpeech = () => offerSpeech(false);
  $("speak-form").addEventListener("input", forgetSpeech); // it no longer is the speech that was refused
  return { ask, forgetSpeech };
}
