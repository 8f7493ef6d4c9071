// Records a clip from the microphone.

const MAX_SECONDS = 29; // the server takes 30
const REASONS = {
  NotAllowedError: "The microphone is blocked. Allow it in the browser's settings for this site, or upload a clip.",
  NotFoundError: "No microphone was found. Connect one, or upload a clip.",
};

async function openMicrophone() {
  if (!navigator.mediaDevices) throw new Error("Browsers record only on HTTPS or localhost. Upload a clip instead.");
  // The processing meant for calls changes the voice that is to be cloned.
  const audio = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
  return navigator.mediaDevices.getUserMedia({ audio }).catch((error) => {
    throw new Error(REASONS[error.name] ?? `The microphone can't be opened: ${error.message}`);
  });
}

/** Gives a File once `signal` aborts or the time is up, or null if it never began. `onTime` gets the seconds so far. */
export async function record(signal, onTime) {
  const microphone = await openMicrophone();
  let timer;
  try {
    if (signal.aborted) return null;
    const recorder = new MediaRecorder(microphone);
    const clip = new Promise((resolve) => (recorder.ondataavailable = (event) => resolve(event.data)));
    const began = performance.now();
    recorder.start();
    signal.onabort = () => recorder.stop();
    timer = setInterval(() => {
      const seconds = (performance.now() - began) / 1000;
      if (seconds < MAX_SECONDS) onTime(seconds);
      else recorder.stop();
    }, 200);
    const data = await clip;
    return new File([data], "Your recording", { type: data.type });
  } finally {
    clearInterval(timer);
    for (const track of microphone.getTracks()) track.stop();
  }
}
