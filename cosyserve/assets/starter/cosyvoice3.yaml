sample_rate: 24000
llm:
  speech_token_size: 1168
  mix_ratio: [20, 15]
  sampling: {top_p: 0.5, top_k: 25, win_size: 10, tau_r: 0.3}
flow:
  spk_embed_dim: 192
  vocab_size: 1168
  pre_lookahead_layer: {channels: 256}
  decoder:
    cfm_params:
      content: {inference_cfg_rate: 0.0}
    estimator: {dim: 192, depth: 3, heads: 3, dim_head: 64, ff_mult: 2}
hift:
  base_channels: 128
  nsf_voiced_threshold: 10.0
  upsample_kernel_sizes: [16, 11, 7]
  resblock_kernel_sizes: [7]
  resblock_dilation_sizes:
  - [1, 3, 5]
  source_resblock_kernel_sizes: [7, 7, 7]
  source_resblock_dilation_sizes:
  - [1]
  - [1]
  - [1]
  f0_predictor: {cond_channels: 96}
cosyserve:
  format: 1
  notice: 'This is the starter: a tiny English model with two voices, bundled so that cosyserve speaks with no download.
    For real quality, other languages and cloning, use --model cosyvoice3.'
  succeeds: [593626774fe255453d57da712db8a6287c3a93186d5cc280ff6b427e142e5108, b3d2209efc64be6d9012b90227cad803db68dc56398d53059ba5e876f6983dfc,
    3a6df6683d023fc95a2a064476fd5a7904d65e9bd378256003e09bbfbacf3eeb]
  languages: [en]
  clones: false
  flow_steps: 2
  flow_noise_scale: 0.0
  continuous_phase: false
  shaped_source: true
  system_prompt: ''
  prompt_in_lm: false
  token_text: false
  segment_cap: 150
  min_tokens_per_id: 0.2
  max_tokens_per_id: 5.0
  silence_ids: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15]
  max_silence: 5
  alphabet: abcdefghijklmnopqrstuvwxyzéèêëàáâäïíöóôüúñç
