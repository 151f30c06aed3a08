"""Shell snippets that load a vendor's toolkit and print its versions. They are safe in any `sh`, also with `-eu`."""

import re

_VERSION_LINE = re.compile(r"^accelci-version (\S+) (\S+)[ \r]*$", re.MULTILINE)


def read_versions(output: str) -> dict[str, str]:
    return dict(_VERSION_LINE.findall(output))


# CANN's own script needs bash, so bash runs it and hands back the variables that it changed.
LOAD_CANN = r"""
for accelci_path in /usr/local/Ascend/driver/lib64/common /usr/local/Ascend/driver/lib64/driver; do
  case ":${LD_LIBRARY_PATH:-}:" in
    *":$accelci_path:"*) ;;
    *) [ ! -d "$accelci_path" ] || export LD_LIBRARY_PATH="$accelci_path${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" ;;
  esac
done
for accelci_path in "${HOME:-}/Ascend/ascend-toolkit" "${HOME:-}/Ascend/cann" \
    /usr/local/Ascend/ascend-toolkit /usr/local/Ascend/cann; do
  if [ -z "${ASCEND_HOME_PATH:-}" ] && [ -r "$accelci_path/set_env.sh" ] && command -v bash >/dev/null; then
    eval "$(bash -c '
      declare -A accelci_before
      for accelci_name in $(compgen -e); do accelci_before[$accelci_name]=${!accelci_name}; done
      accelci_script=$1 accelci_quote=$2
      set --
      . "$accelci_script" >/dev/null 2>&1 </dev/null
      set +eu
      for accelci_name in $(compgen -e); do
        accelci_value=${!accelci_name}
        case $accelci_name in _ | PWD | OLDPWD | SHELLOPTS) continue ;; esac
        [ "$accelci_value" != "${accelci_before[$accelci_name]}" ] || continue
        accelci_escaped=$accelci_quote\"$accelci_quote\"$accelci_quote
        echo "export $accelci_name=$accelci_quote${accelci_value//$accelci_quote/$accelci_escaped}$accelci_quote"
      done' accelci "$accelci_path/set_env.sh" "'")"
    break
  fi
done
unset accelci_path
"""

CANN_VERSIONS = r"""
for accelci_path in "${ASCEND_HOME_PATH:-/usr/local/Ascend/ascend-toolkit/latest}"/*-linux/ascend_toolkit_install.info
do
  [ ! -r "$accelci_path" ] || { sed -n 's/^version=/accelci-version toolkit /p' "$accelci_path"; echo; }
done
"""

LOAD_NEUWARE = r"""
if [ -d "${NEUWARE_HOME:-/usr/local/neuware}" ]; then
  export NEUWARE_HOME="${NEUWARE_HOME:-/usr/local/neuware}"
  case ":$PATH:" in *":$NEUWARE_HOME/bin:"*) ;; *) export PATH="$NEUWARE_HOME/bin:$PATH" ;; esac
  case ":${LD_LIBRARY_PATH:-}:" in
    *":$NEUWARE_HOME/lib64:"*) ;;
    *) export LD_LIBRARY_PATH="$NEUWARE_HOME/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" ;;
  esac
fi
"""

# A library's version is the end of the name that its link leads to, as in libcnnl.so.1.23.2.
NEUWARE_VERSIONS = r"""
accelci_path=${NEUWARE_HOME:-/usr/local/neuware}
if [ -r "$accelci_path/version.txt" ]; then
  sed -n '1s/^[^0-9]*\([0-9][0-9A-Za-z.]*\).*/accelci-version toolkit \1/p' "$accelci_path/version.txt"
  echo
fi
for accelci_pair in cnnl:cnnl cncl:cncl mlu-ops:mluops; do
  readlink -f "$accelci_path/lib64/lib${accelci_pair#*:}.so" | sed -n "s/.*\.so\./accelci-version ${accelci_pair%:*} /p"
done
"""

CUDA_VERSIONS = r"""
if [ -n "${CUDA_VERSION:-}" ]; then
  echo "accelci-version toolkit $CUDA_VERSION"
elif command -v nvcc >/dev/null; then
  nvcc --version | sed -n 's/.*, V\([0-9.]*\).*/accelci-version toolkit \1/p'
fi
"""
