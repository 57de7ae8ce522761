# Makes `kbake addons` a post-renderer of Helm 4. kbake must be on the PATH.
apiVersion: v1
type: postrenderer/v1
name: kbake
version: 1.0.0
runtime: subprocess
runtimeConfig:
  platformCommand:
    - command: ${HELM_PLUGIN_DIR}/post-render
