!!python/object:fsnerf_plugin.training.run_config.FsnerfTrainerConfig
_target: !!python/name:fsnerf_plugin.training.trainer.FsnerfTrainer ''
capture_from_run: ../../../capture
data: &id002 !!python/object/apply:pathlib.PosixPath
- /
- elsewhere
- capture
experiment_name: runs
folder: null
format: 3
gradient_accumulation_steps: {}
load_checkpoint: null
load_config: null
load_dir: null
load_scheduler: true
load_step: null
log_gradients: false
logging: !!python/object:nerfstudio.configs.base_config.LoggingConfig
  local_writer: !!python/object:nerfstudio.configs.base_config.LocalWriterConfig
    _target: !!python/name:nerfstudio.utils.writer.LocalWriter ''
    enable: false
    max_log_size: 10
    stats_to_track: !!python/tuple
    - !!python/object/apply:nerfstudio.utils.writer.EventName
      - Train Iter (time)
    - !!python/object/apply:nerfstudio.utils.writer.EventName
      - Train Rays / Sec
    - !!python/object/apply:nerfstudio.utils.writer.EventName
      - Test PSNR
    - !!python/object/apply:nerfstudio.utils.writer.EventName
      - Vis Rays / Sec
    - !!python/object/apply:nerfstudio.utils.writer.EventName
      - Test Rays / Sec
    - !!python/object/apply:nerfstudio.utils.writer.EventName
      - ETA (time)
  max_buffer_size: 20
  profiler: none
  relative_log_dir: !!python/object/apply:pathlib.PosixPath []
  steps_per_log: 10
machine: !!python/object:fsnerf_plugin.training.run_config.FsnerfMachineConfig
  device_type: auto
  dist_url: auto
  machine_rank: 0
  num_devices: 1
  num_machines: 1
  seed: 42
max_bad_steps: 100
max_num_iterations: 60
method_name: fsnerf
mixed_precision: false
optimizers:
  camera_opt:
    optimizer: !!python/object:fsnerf_plugin.training.optimizer.DecayingAdamConfig
      _target: &id001 !!python/name:torch.optim.adamw.AdamW ''
      cooling: 0.0
      eps: 1.0e-15
      final_lr_factor: 0.03
      lazy: false
      lr: 0.001
      max_norm: null
      weight_decay: 0.0
  network:
    optimizer: !!python/object:fsnerf_plugin.training.optimizer.DecayingAdamConfig
      _target: *id001
      cooling: 0.7
      eps: 1.0e-15
      final_lr_factor: 1.0
      lazy: false
      lr: 0.02
      max_norm: null
      weight_decay: 0.0
  tables:
    optimizer: !!python/object:fsnerf_plugin.training.optimizer.DecayingAdamConfig
      _target: *id001
      cooling: 0.7
      eps: 1.0e-15
      final_lr_factor: 1.0
      lazy: false
      lr: 0.08
      max_norm: null
      weight_decay: 0.08
output_dir: !!python/object/apply:pathlib.PosixPath
- /
- elsewhere
pipeline: !!python/object:fsnerf_plugin.training.pipeline.FsnerfPipelineConfig
  _target: !!python/name:fsnerf_plugin.training.pipeline.FsnerfPipeline ''
  auto_exposure: true
  correct_poses: true
  datamanager: !!python/object:fsnerf_plugin.training.datamanagers.FsnerfDataManagerConfig
    _target: !!python/name:fsnerf_plugin.training.datamanagers.RayDataManager ''
    camera_optimizer: null
    camera_res_scale_factor: 1.0
    chooses_reading: true
    collate_fn: !!python/name:nerfstudio.data.utils.nerfstudio_collate.nerfstudio_collate ''
    data: *id002
    dataparser: !!python/object:fsnerf_plugin.capture.dataparser.FsnerfDataParserConfig
      _target: !!python/name:fsnerf_plugin.capture.dataparser.FsnerfDataParser ''
      choices:
        centre:
        - 2.220446049250313e-16
        - -3.9968028886505635e-15
        - 0.3500000000000014
        depth_bounds: false
        downscale_factor: 1
        held_out: []
        kind: null
        layout: transforms.json
        pose_file: transforms.json
        reading:
          black_rim_is_unknown: false
          color_profiles: true
          more_mask_names: true
          transparent_is_unknown: true
        rotation:
        - - 0.9999999998042762
          - -2.3302300733795485e-07
          - -1.978365219375927e-05
        - - 2.3331208338338927e-17
          - 0.9999306399356374
          - -0.011777746724507137
        - - 1.9785024484331196e-05
          - 0.011777746722201955
          - 0.9999306397399274
        scale: 0.6806172042133998
        shipped_points: false
        train:
        - images/000.png
        - images/001.png
        - images/002.png
        - images/003.png
        - images/004.png
        upright: []
      data: *id002
      downscale_factor: null
      for_any_method: false
      max_pixels: null
      max_total_pixels: null
      num_views: null
      reading: null
      train_on_all: false
      train_photos: !!python/tuple []
      transparency: auto
      up: null
    eval_image_indices: null
    eval_num_images_to_sample_from: -1
    eval_num_rays_per_batch: 1024
    eval_num_times_to_repeat_images: -1
    images_on_gpu: false
    masks_on_gpu: false
    patch_size: 1
    pixel_sampler: !!python/object:nerfstudio.data.pixel_samplers.PixelSamplerConfig
      _target: !!python/name:nerfstudio.data.pixel_samplers.PixelSampler ''
      fisheye_crop_radius: null
      ignore_mask: false
      is_equirectangular: false
      keep_full_image: false
      max_num_iterations: 100
      num_rays_per_batch: 4096
      rejection_sample_mask: true
    requires_readable_split: true
    train_num_images_to_sample_from: -1
    train_num_rays_per_batch: 1024
    train_num_times_to_repeat_images: -1
  extend_borders: true
  ignore_moving: true
  model: !!python/object:fsnerf_plugin.nerf.model.FsnerfModelConfig
    _target: !!python/name:fsnerf_plugin.nerf.model.FsnerfModel ''
    background_color: auto
    camera_optimizer: !!python/object:nerfstudio.cameras.camera_optimizers.CameraOptimizerConfig
      _target: !!python/name:nerfstudio.cameras.camera_optimizers.CameraOptimizer ''
      mode: SO3xR3
      optimizer: null
      rot_l2_penalty: 0.001
      scheduler: null
      trans_l2_penalty: 0.01
    collider_params: null
    depth_weight: 0.05
    enable_collider: false
    eval_num_rays_per_chunk: 32768
    frequency_mask_end: 0.0
    grid_resolution: 12
    hidden_width: 16
    log2_table_size: 7
    loss_coefficients: {}
    num_levels: 4
    occlusion_reach: 0.7
    occlusion_weight: 0.0
    prompt: null
    samples_per_batch: 6000
    step_size: 0.03
    train_rays_per_chunk: null
  quality: standard
  start: photos
  undo_shake: true
project_name: nerfstudio-project
prompt: null
quality: standard
relative_model_dir: !!python/object/apply:pathlib.PosixPath
- nerfstudio_models
save_only_latest_checkpoint: true
start_paused: false
steps_per_eval_all_images: 25000
steps_per_eval_batch: 0
steps_per_eval_image: 1000
steps_per_save: 1000
timestamp: stored
use_grad_scaler: false
viewer: !!python/object:nerfstudio.configs.base_config.ViewerConfig
  camera_frustum_scale: 0.1
  default_composite_depth: true
  image_format: jpeg
  jpeg_quality: 75
  make_share_url: false
  max_num_display_images: 512
  num_rays_per_chunk: 32768
  quit_on_train_completion: false
  relative_log_filename: viewer_log_filename.txt
  websocket_host: 127.0.0.1
  websocket_port: null
  websocket_port_default: 7007
vis: tensorboard
