troupe_library(troupe_data
  SOURCES data/array_header.cpp data/array_writer.cpp data/byte_reader.cpp data/csv_rows.cpp
          data/data_set.cpp data/decoded_data_set.cpp data/decoded_file.cpp
          data/feature_column.cpp data/file_checksum.cpp data/idx.cpp data/mapped_array.cpp data/npy.cpp
          data/sample_order.cpp data/sequence.cpp data/stored_array.cpp data/table.cpp
          data/table_cells.cpp data/table_columns.cpp data/table_features.cpp data/table_labels.cpp
          data/table_layout.cpp data/table_survey.cpp data/text_reader.cpp
  LINK troupe_config nlohmann_json::nlohmann_json ZLIB::ZLIB "${CSV_LIBRARY}" "${UTF8PROC_LIBRARY}")

troupe_library(troupe_safetensors
  SOURCES files/file_part.cpp files/file_source.cpp files/safetensors.cpp
  LINK troupe_config nlohmann_json::nlohmann_json ZLIB::ZLIB)

# What the command and a worker program both know of a trained model.
troupe_library(troupe_recipe
  SOURCES files/apply_request.cpp files/recipe.cpp files/weights_file.cpp
  LINK troupe_data troupe_safetensors)

troupe_library(troupe_dealing SOURCES exchange/balance.cpp exchange/dealing.cpp LINK troupe_base)

# How workers sum gradients and hand over state, on plain buffers.
troupe_library(troupe_exchange
  SOURCES exchange/balancer.cpp exchange/gradient_exchange.cpp exchange/state_transfer.cpp
  LINK troupe_comm troupe_dealing troupe_safetensors)

# What user code reports of itself.
troupe_library(troupe_report SOURCES report/scalar_buffer.cpp LINK troupe_config)

if(TROUPE_WORKER)
  troupe_library(troupe_kernels SOURCES tensors/kernels.cpp)
  # Fusing a product with a sum, where a processor can, would change the bits.
  target_compile_options(troupe_kernels PRIVATE -O3 -ffp-contract=off)

  # What builds a model from files: TorchScript, first weights, and windows of a text.
  troupe_library(troupe_model_files
    SOURCES feed/token_windows.cpp tensors/first_weights.cpp tensors/load_weights.cpp
            torchscript/named_loss.cpp torchscript/script_file.cpp torchscript/script_model.cpp
            torchscript/script_module.cpp
    LINK troupe_recipe troupe::torch)

  # Apart, since autograd's generated header is large.
  troupe_library(troupe_shortcuts SOURCES train/weight_shortcuts.cpp LINK troupe::torch)

  troupe_library(troupe_model
    SOURCES feed/batch_loader.cpp feed/fixed_feed.cpp feed/rows.cpp feed/stream_feed.cpp
            learners/with_learner.cpp
            loop/hosted_loop.cpp loop/kept_item.cpp loop/kept_optimizer.cpp loop/loop_learner.cpp
            loop/kept_gradients.cpp loop/kept_scheduler.cpp loop/loop_state.cpp loop/running_step.cpp
            loop/step_exchange.cpp tensors/load_model.cpp tensors/stray_parameters.cpp
            parallel/replicas.cpp parallel/same_layout.cpp parallel/split_start.cpp
            parallel/split_linear.cpp parallel/split_module.cpp parallel/split_state.cpp
            parallel/split_trainer.cpp parallel/stand_in_weight.cpp parallel/tensor_cuts.cpp
            parallel/towers.cpp registry/registry.cpp
            registry/tower_model.cpp tensors/progress.cpp tensors/runtime.cpp
            tensors/tensor_file.cpp tensors/tracing.cpp tensors/training_state.cpp
            train/batch_cut.cpp train/identity.cpp train/optimizer.cpp train/pass_replayer.cpp
            train/reducer.cpp train/saved_state.cpp train/sharded_trainer.cpp
            tensors/tensor_transfer.cpp train/summation.cpp
            train/trainer.cpp train/training_core.cpp
    LINK troupe_exchange troupe_tensor troupe_data troupe_kernels troupe_model_files troupe_report
         troupe_shortcuts troupe::torch)
  # For loop/kept_scheduler.cpp.
  target_link_options(troupe_model INTERFACE
    "LINKER:--wrap=_ZN5torch5optim11LRScheduler4stepEv,--wrap=_ZN5torch5optim26ReduceLROnPlateauScheduler4stepEf")
  # Parsing libtorch's headers is most of the work, so it is done once.
  set_target_properties(troupe_model PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

  troupe_library(troupe_apply
    SOURCES apply/generate.cpp apply/predict.cpp apply/prediction_data.cpp
            apply/prediction_table.cpp apply/trained_model.cpp
    LINK troupe_model)

  troupe_library(troupe_builtin_models
    SOURCES builtin/builtin_models.cpp builtin/cnn.cpp builtin/gpt.cpp builtin/mlp.cpp
            builtin/standardizer.cpp builtin/two_tower.cpp
    LINK troupe_model)
endif()
