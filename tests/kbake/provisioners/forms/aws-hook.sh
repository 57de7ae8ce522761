#!/bin/bash
set -euo pipefail
umask 006
store=@STORE@ last_chunk=@LAST_CHUNK@ file=/etc/secret-userdata.txt
[ ! -f $file ] || exit 0

call() {
    aws $store --endpoint-url http://@ENDPOINT@ --region eu-west-1 --output text "$@"
}
for chunk in $(seq 0 $last_chunk); do
    if [ $store = ssm ]; then
        call get-parameter --with-decryption --query Parameter.Value --name "/cluster/node/$chunk" | base64 -d >>$file.gz
        call delete-parameter --name "/cluster/node/$chunk"
    else
        call get-secret-value --query SecretBinary --secret-id "cluster/node-$chunk" | base64 -d >>$file.gz
        call delete-secret --force-delete-without-recovery --secret-id "cluster/node-$chunk"
    fi
done
gunzip $file.gz
systemctl restart cloud-init
