# First build the base image, in a clone of Cairn: docker build -t cairn .
FROM cairn
COPY --chown=cairn:cairn package*.json ./
RUN npm install --omit=dev && npm cache clean --force
COPY --chown=cairn:cairn . .
